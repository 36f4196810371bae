"""One bug has one name, and two have two."""

import pytest

from testbench.checks.failure import Failure, Step, Symptom
from testbench.errors import Evidence, Location, Stop
from testbench.fuzz.cause import cause


def cause_of(kind, functions, topic):
    stop = Stop(kind, kind, tuple(Location(0, name) for name in functions))
    clause = 1 if topic.startswith("valid") else 4
    steps = (Step(topic, b"", b"", (), (), b""),)
    return cause(Failure(Symptom.NEEDS_RESET, clause, "", "", steps, Evidence(stop=stop)), ())


@pytest.mark.parametrize(
    ("kind", "end", "topic", "causes"),
    [
        ("spin", "Server::ThrowError", "malformed", {"spin in Server::ThrowError"}),
        ("spin", "Server::ThrowError", "valid", {"spin in get", "spin in set"}),
        ("spin", "__assert_func", "malformed", {"spin in get", "spin in set"}),
        ("bus fault", "memcpy", "malformed", {"crash in get", "crash in set"}),
        ("restart", "__NVIC_SystemReset", "valid", {"restart in get", "restart in set"}),
        ("restart", "sys_arch_reboot", "malformed", {"restart in get", "restart in set"}),
        ("bus fault", "parse", "malformed", {"crash in parse"}),
    ],
)
def test_two_requests_that_end_in_one_function(kind, end, topic, causes):
    assert {cause_of(kind, (end, name, "main"), f"{topic} {name}") for name in ("get", "set")} == causes


@pytest.mark.parametrize(
    "name",
    [
        "set_speed_handler",
        "USART1_IRQHandler",
        "load_defaults",
        "clear_fault",
        "get_fault_handler",
        "trapezoid_step",
        "cmd_exit",
        "motor_halt",
        "abort_transfer",
        "assert_chip_select",
        "raise_arm",
        "throwaway_read",
        "parse_error_log",
        "do_memset_test",
    ],
)
@pytest.mark.parametrize(("kind", "what"), [("bus fault", "crash"), ("spin", "spin")])
def test_a_part_of_a_name_does_not_make_a_function_a_common_end(kind, what, name):
    assert cause_of(kind, ("memcpy", name, "serve", "main"), "malformed") == f"{what} in {name}"
    assert cause_of(kind, (name, "serve", "main"), "valid") == f"{what} in {name}"


@pytest.mark.parametrize(
    "name",
    [
        "abort",
        "_exit",
        "halt",
        "__assert_func",
        "assert_failed",
        "assert_post_action",
        "vAssertCalled",
        "HardFault_Handler",
        "MemManage_Handler",
        "Default_Handler",
        "Error_Handler",
        "app_error_fault_handler",
        "trap_entry",
        "z_arm_fault",
        "arch_system_halt",
        "k_sys_fatal_error_handler",
        "core::panicking::panic_bounds_check",
        "motor_panic",
        "TVMPlatformAbort",
        "__cxa_throw",
        "__aeabi_memcpy4",
        "__asan_memset",
        "memcpy.constprop.0",
        "strncpy",
    ],
)
def test_a_common_end_is_named_after_its_caller(name):
    assert cause_of("bus fault", (name, "set_speed", "main"), "valid") == "crash in set_speed"
