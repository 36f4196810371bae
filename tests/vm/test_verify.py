import pytest

from testbench.vm.container import decode_executable, encode_executable
from testbench.vm.verify import verify
from tests.vm.programs import function, program

CALLEE = function("f", "ab", "Ret 0")


@pytest.mark.parametrize(
    ("text", "pc", "problem"),
    [
        ("Ret 16", 0, "there is no register 16"),
        ("Move 0 -1; Ret 0", 0, "there is no register -1"),
        ("KillRegister 99; Ret 0", 0, "there is no register 99"),
        ("LoadConst 1 0 1; Ret 1", 0, "there is no constant 1"),
        ("Invoke 2 0 1; Ret 1", 0, "there is no function 2"),
        ("InvokePacked 1 1 1 0; Ret 0", 0, "there is no primitive 1"),
        ("DeviceCopy 0 0 2 1; Ret 1", 0, "there is no device 2"),
        ("Goto 2; Ret 0", 0, "it jumps to instruction 2, outside"),
        ("If 0 0 1 -1; Ret 0", 0, "it jumps to instruction -1, outside"),
        ("If 0 0 1 0; Ret 0", 0, "it jumps to itself"),
        ("Move 0 1; Move 1 2", 1, "the code runs off its end"),
        ("Invoke 1 1 1 0; Ret 1", 0, "it passes 1 argument to f, which takes 2"),
        ("AllocClosure 1 3 1 0 0 0; Ret 1", 0, "it passes 3 arguments to f"),
        ("InvokePacked 0 1 2 0; Ret 0", 0, "it has 2 outputs among 1 operand"),
        ("GetField 0 -1 1; Ret 1", 0, "there is no field -1"),
        ("AllocTensor 0 0 0 12 1 0 1; Ret 1", 0, "no tensor can have the element type int12"),
        ("AllocTensor 0 0 0 8 1 1 1 -3; Ret 1", 0, "the shape [-3] has a negative extent"),
        ("Ret 1", 0, "register 1 can be empty"),
        ("KillRegister 0; Ret 0", 1, "register 0 can be empty"),
        ("If 0 0 1 2; Move 0 1; Ret 1", 2, "register 1 can be empty"),
        ("Move 0 1; Move 1 2; KillRegister 1; If 0 0 -2 1; Ret 0", 1, "register 1 can be empty"),
    ],
)
def test_a_problem_in_the_code_is_placed(text, pc, problem):
    data = encode_executable(program(text, "x", CALLEE, constants=[1], primitives=["k"]))
    executable = decode_executable(data)
    instruction = executable.functions[0].instructions[pc]
    (found,) = verify(executable)
    assert found.startswith(f"function main, instruction {pc}, byte {instruction.position}: {problem}")
    assert int.from_bytes(data[instruction.position + 8 :][:8], "little", signed=True) == instruction.hash


@pytest.mark.parametrize(
    ("executable", "problem"),
    [
        (program("Fatal", globals=["main", "main"]), "the globals: the name main comes more than once"),
        (program("Fatal", primitives="kk"), "the primitives: the name k comes more than once"),
        (program("Fatal", globals=["main", "g"]), "the globals: g has no code"),
        (program("Fatal", globals=[]), "function main: it is not among the globals"),
        (program(""), "function main: it has no instructions"),
        (program("Fatal", "x" * 17), "function main: it has 17 parameters and 16 registers"),
        (program("Fatal", attributes={0: {}}), "the attributes: there is no primitive 0, only 0 primitives"),
        (
            program("Fatal", constants=[1], constant_devices=[5]),
            "the constants: there is no device 5, only 2 devices",
        ),
    ],
)
def test_a_problem_in_the_tables(executable, problem):
    assert verify(executable) == [problem]
