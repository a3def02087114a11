"""Does the work of a container's PID 1: reaps orphaned processes, and forwards signals to the supervisor."""

import os
import signal

_PASSED_ON = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


def stay_as_init() -> None:
    """Forks, and returns only in the child, which becomes the supervisor.

    The parent does nothing but reap and forward. If the supervisor reaped orphans itself, it could take the exit status
    of a process that it is waiting for elsewhere.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, *_PASSED_ON})
    child = os.fork()
    if not child:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return
    while True:
        received = signal.sigwaitinfo({signal.SIGCHLD, *_PASSED_ON})
        is_ctrl_c = received.si_signo == signal.SIGINT and received.si_code > 0  # the child gets Ctrl-C directly
        if received.si_signo in _PASSED_ON and not is_ctrl_c:
            os.kill(child, received.si_signo)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                status = os.waitstatus_to_exitcode(ended[1])
                os._exit(status if status >= 0 else 128 - status)
