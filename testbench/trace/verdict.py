"""The verdict on a capture, which the command's exit status and its page both give."""

from collections import Counter

from testbench.trace.events import Event, NoteEvent, NotificationEvent, RequestEvent, Violation, ViolationKind


class CaptureVerdict:
    """A capture passes if it has no violation, a reply to a request, and no `doubt`.

    Args:
        has_replies: False for a protocol in which nothing is answered. Any message then does for a reply.

    Attributes:
        violations: How many there are of each kind.
        has_exchange: Whether a reply was held against its request.
        doubt: The first reason why the capture may hide a fault, with what to do about it.
    """

    def __init__(self, has_replies: bool = True) -> None:
        self._judged = () if has_replies else (RequestEvent, NotificationEvent)
        self.violations: Counter[ViolationKind] = Counter()
        self.has_exchange = False
        self.doubt = ""

    def hear(self, event: Event) -> None:
        if type(event) is Violation:
            self.violations[event.kind] += 1
        elif type(event) is NoteEvent:
            self.doubt = self.doubt or event.doubt
        elif not self.has_exchange:
            self.has_exchange = event.is_answer or isinstance(event, self._judged)
