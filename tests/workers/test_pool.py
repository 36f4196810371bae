import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from testbench.workers import messages
from testbench.workers.messages import Type
from testbench.workers.pool import EpochResult, Pool
from tests.workers.jobs import Scripted

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these tests send POSIX signals")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def children_of(folder, name):
    children = psutil.Process(int((folder / f"{name}.opened").read_text())).children()
    (child,) = [each for each in children if each.name() != "sh"]  # which is its watchdog
    return child


@pytest.mark.slow
def test_workers_start_together_and_are_closed(tmp_path):
    with Pool([Scripted("a", tmp_path), Scripted("slow", tmp_path, "dawdle", when=0)]) as pool:
        first = pool.run_epoch()
        assert (tmp_path / "a.running").read_text() == "a slow"
        second = pool.run_epoch()
    assert [(r.median_us, r.errors) for r in first + second] == [(1e6, 1), (1e6, 4), (2e6, 1), (2e6, 4)]
    assert sorted(path.stem for path in tmp_path.glob("*.closed")) == ["a", "slow"]
    assert pool.failures == []


@pytest.mark.slow
def test_a_killed_or_stuck_worker_is_named_and_the_others_go_on(tmp_path):
    jobs = [Scripted(deed, tmp_path, deed, child=True) for deed in ("die", "exit", "hang", "toil")]
    with Pool([*jobs, Scripted("late", tmp_path, "hang", when=-1)], timeout=3) as pool:
        children = [children_of(tmp_path, job.name) for job in jobs]
        *failures, toiled, _ = pool.run_epoch()
        assert [(f.name, f.epoch, f.kind) for f in failures] == [
            ("die", 1, "killed"),
            ("exit", 1, "killed"),
            ("hang", 1, "stuck"),
        ]
        assert "signal 9" in failures[0].text
        assert toiled.count == 1  # it took longer than the timeout, but its heart beat
        eventually(lambda: all(map(gone, children[:3])))
        assert not gone(children[3])
        assert pool.run_epoch()[:4] == [*failures, EpochResult.of([2], 1, errors=4)]
    assert str(pool.failures[-1]) == "late, in epoch 2: the worker did not close in 3 s, and was killed"
    eventually(lambda: gone(children[3]))


@pytest.mark.slow
def test_an_error_keeps_its_cause_and_its_exit_status(tmp_path):
    jobs = [("refuse", 0), ("rant", 1), ("crash", -1)]
    with Pool([Scripted(deed, tmp_path, deed, when) for deed, when in jobs]) as pool:
        assert [str(failure) for failure in pool.failures] == ["refuse, at start-up: no such target"]
        refused, ranted, result = pool.run_epoch()
    assert (refused.exit_status, ranted.exit_status, result.count) == (2, 1, 1)
    assert ranted.text.startswith("cause éé")
    assert ranted.text.endswith("éé place")
    assert (tmp_path / "rant.closed").exists()
    assert pool.failures[2].text.endswith("KeyError: 'a bug of ours'")


@pytest.mark.slow
def test_a_message_out_of_turn_never_opens_the_barrier(tmp_path):
    forged = {
        "out of turn": messages.encode(Type.EPOCH_END, pipeline=0, epoch=0),
        "no result": messages.encode(Type.EPOCH_END, pipeline=1, epoch=1),
        "second result": messages.encode_result(2, 1, EpochResult()),
        "over the limit": bytes(3000),
    }
    with Pool([Scripted(name, tmp_path, frame) for name, frame in forged.items()]) as pool:
        failures = pool.run_epoch()
    assert [failure.name in failure.text for failure in failures] == [True] * 4


@pytest.fixture
def start_parent(tmp_path):
    """Gives the parent, in a process group of its own as in a terminal, and all that descend from it."""
    started = []

    def start(*deeds):
        code = "import sys; from tests.workers.jobs import parent; parent(*sys.argv[1:])"
        parent = subprocess.Popen(
            [sys.executable, "-c", code, tmp_path, *deeds],
            cwd=Path(__file__).parents[2],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        )
        started.append(psutil.Process(parent.pid))
        eventually(lambda: len(list(tmp_path.glob("*.running"))) == len(deeds))
        started.extend(started[0].children(recursive=True))
        assert sum(process.name() == "sleep" for process in started) == len(deeds)
        return parent, started

    yield start
    for process in started:
        if not gone(process):
            process.kill()


@pytest.mark.parametrize("kill", [os.kill, os.killpg] if sys.platform != "win32" else [])
def test_a_killed_parent_leaves_no_process(start_parent, kill):
    parent, family = start_parent("spin", "hang", "nothing")
    kill(parent.pid, signal.SIGKILL)
    eventually(lambda: all(map(gone, family)))
    assert parent.communicate()[0] == ""


@pytest.mark.slow
def test_ctrl_c_is_left_to_the_parent(start_parent, tmp_path):
    parent, family = start_parent("spin", "nothing")
    os.killpg(parent.pid, signal.SIGINT)
    assert (parent.communicate(timeout=60)[0], parent.returncode) == ("failures: []\n", 130)
    assert len(list(tmp_path.glob("*.closed"))) == 2
    eventually(lambda: all(map(gone, family)))
