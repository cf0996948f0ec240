import os
from pathlib import Path

import pytest
from process_helpers import run_python

from ar4e.console import print_line

PRINTING_PROGRAM = """
    from ar4e.console import print_line, protect_output
    for _ in range(200):
        print_line("x" * 1000)
        print_line("x" * 1000, stderr=True)
    with protect_output():
        print("x" * 100_000)
        print("no newline", end="")
"""


@pytest.mark.parametrize("redirection", [">&- 2>&-", "> /dev/full 2> /dev/full"])
def test_closed_or_full_streams_leave_exit_status_zero(redirection):
    prefix = ["sh", "-c", f'exec "$@" {redirection}', "sh"]
    assert run_python(PRINTING_PROGRAM, prefix=prefix).returncode == 0


@pytest.mark.parametrize("has_reader", [False, True], ids=["broken", "blocked"])
def test_unread_pipe_leaves_exit_status_zero(has_reader):
    read_fd, write_fd = os.pipe()
    with os.fdopen(read_fd) as reader, os.fdopen(write_fd, "w") as writer:
        if not has_reader:
            reader.close()
        assert run_python(PRINTING_PROGRAM, stdout=writer, stderr=writer).returncode == 0


def test_working_streams_receive_all_text_in_order():
    result = run_python(f"if True:\n    print('first'){PRINTING_PROGRAM}")
    lines = ("x" * 1000 + "\n") * 200
    assert result.stdout == f"first\n{lines}{'x' * 100_000}\nno newline"
    assert result.stderr == lines


def test_print_line_uses_replaced_streams(capsys):
    print_line("out")
    print_line("err", stderr=True)
    assert capsys.readouterr() == ("out\n", "err\n")


def test_file_does_not_take_the_descriptor_of_closed_output():
    code = """
        import os
        from ar4e.console import protect_output
        with protect_output(), open("log.csv", "w"):
            os.write(1, b"from C")
    """
    assert run_python(code, prefix=["sh", "-c", 'exec "$@" >&-', "sh"]).returncode == 0
    assert Path("log.csv").read_text() == ""


def test_redirection_covers_python_c_and_subprocesses():
    result = run_python("""
        import ctypes, os, sys
        from ar4e.console import redirect_stdout_to_stderr
        print("before")
        with redirect_stdout_to_stderr():
            print("python")
            sys.__stdout__.write("original\\n")
            ctypes.CDLL(None).puts(b"c")
            os.system("echo subprocess")
        print("after")
    """)
    assert result.stdout == "before\nafter\n"
    assert set(result.stderr.split()) == {"python", "original", "c", "subprocess"}
