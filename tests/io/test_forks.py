"""Work on a second core gives its result wherever it can run, and leaves no process behind."""

import os
import signal
import time

import psutil
import pytest

from mapper.io.forks import meanwhile


def worker():
    with meanwhile(os.getpid, is_worth_forking=True) as result:
        return result()


def test_it_runs_in_a_child_that_is_then_gone():
    assert (child := worker()) != os.getpid()
    assert not psutil.pid_exists(child)


def test_an_interruption_ends_the_child():
    before = set(psutil.Process().children())
    with pytest.raises(KeyboardInterrupt), meanwhile(lambda: time.sleep(600), is_worth_forking=True):
        raise KeyboardInterrupt
    assert set(psutil.Process().children()) <= before


def test_an_error_is_raised_in_the_caller():
    with pytest.raises(ZeroDivisionError), meanwhile(lambda: 1 / 0, is_worth_forking=True) as result:
        result()


def test_a_program_may_ignore_its_children():
    earlier = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert worker() != os.getpid()
    finally:
        signal.signal(signal.SIGCHLD, earlier)


def test_without_a_fork_the_caller_does_the_work(monkeypatch):
    def refuse():
        raise BlockingIOError

    monkeypatch.setattr(os, "fork", refuse)
    assert worker() == os.getpid()
    monkeypatch.delattr(os, "fork")
    assert worker() == os.getpid()
