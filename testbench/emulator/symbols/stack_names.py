"""What to call a stack, of which only the top is known."""

from testbench.emulator.image.image import Image
from testbench.emulator.symbols.unwind import ReadMemory

TASK_VARIABLE = "pxCurrentTCB"  # FreeRTOS's

# In FreeRTOS's TCB_t, with neither an MPU nor the checks of list integrity, which move them.
_STACK_START, _TASK_NAME, _LONGEST_NAME = 48, 52, 32
_LARGEST_TASK_STACK = 1 << 20
_UNUSED_TOP = 64  # bytes at the end of an array that alignment, or a task's first frame, may leave out


def _task_name(read: ReadMemory, top: int, task: int) -> str:
    """Empty unless `task` looks like the control block of the task that has this stack."""
    if not task:
        return ""
    saved_sp, start = (int.from_bytes(read(task + offset, 4), "little") for offset in (0, _STACK_START))
    name = read(task + _TASK_NAME, _LONGEST_NAME).partition(b"\0")[0].decode("latin-1")
    is_its_own = start <= saved_sp <= top < start + _LARGEST_TASK_STACK
    return name if is_its_own and name.isascii() and name.isprintable() else ""


def stack_name(image: Image, read: ReadMemory, top: int, task: int, is_first: bool) -> str:
    """The name of its task, or of the variable that holds it, or else its address.

    `task` is what `TASK_VARIABLE` held when the stack was first used. `is_first` is so for the reset's stack.
    """
    if is_first or top == image.initial_sp:
        return "main"
    around = [each for each in image.program.objects if each.start < top <= each.start + each.size]
    holder = min(around, key=lambda each: each.size, default=None)
    # A stack for interrupts is first used while some task is the running one.
    is_for_interrupts = holder and "ISRStack" in holder.name
    if not is_for_interrupts and (name := _task_name(read, top, task)):
        return f"task {name}"
    if holder is None:
        return f"{top:#010x}"
    is_whole = holder.start + holder.size - top <= _UNUSED_TOP
    return holder.name if is_whole else f"{holder.name}+{top - holder.start:#x}"
