"""How the fuzzer divides its effort. A change here alters what a seed finds, so run the benchmark of bugs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Each float is a chance, unless its name says otherwise. A reason explains only its rough size."""

    # Conversations.
    large_traffic_share: float = 0.3  # for cases as large as the buffer, each of which costs many small ones
    mutate_large: float = 0.15  # most stay sound, or the device drops them before the buffer's edge
    from_corpus: float = 0.5  # the rest are new, since the corpus lacks what has reached no new code yet
    other_last_value: float = 0.5  # in a case that calls a function, as what leads up to the call is right
    rearrange: float = 0.6  # and not mutate: only conversations try requests in another order
    further_mutations: tuple[int, ...] = (0, 0, 1, 1, 1, 2)  # few, since the first damage hides the rest

    # Shares of the work in an emulator.
    conversation_share: int = 5  # only these are judged, and only these damage frames
    short_case_share: int = 1  # they are so cheap that this is still most of the cases
    comparison_share: int = 5  # what lies behind a key is reached in no other way
    sequence_share: int = 3  # each new start is tried with every known request
    routine_sequence_share: float = 0.2  # once all have been, only other values are left to try
    timing_share: int = 2  # one conversation tries only one moment
    routine_divisor: int = 5  # of the comparisons' share, while there is nothing new to solve

    # Placed interrupts.
    time_new_case: float = 0.7  # new code has instructions that no interrupt has come before
    time_corpus_case: float = 0.5  # or else a generated one, since a race needs no new coverage

    # Short cases.
    keep_later_requests: float = 0.2  # they may act on what the changed one stored, but each costs time
    other_value: float = 0.1  # and not other bytes; conversations already try values
    stack_mutations: float = 0.3  # on the last body, for bugs that need two changes
    mend_checksums: float = 0.5  # it costs a trace for each body, and a wrong checksum is a test too

    # The solver.
    solve_after_store: float = 0.2  # ahead of unsolved cases; a guess that a value was stored is often wrong
    solve_unsolved: float = 0.9  # the rest solve old cases again, so that a long queue cannot starve those
    solve_new_again: float = 0.7  # and not any of the corpus, much of which differs only in its counts
    solve_thoroughly: float = 0.3  # with the comparisons that seldom decide anything, which is slow

    # Where a description has state.
    in_order: float = 0.85  # with its prerequisites and its handle, since most code lies behind them
    plain_prerequisite: float = 0.5  # random values are often refused, and then the rest of the case is too
    same_request_again: float = 0.2  # a second close meets what the first has left
    set_again_wrongly: float = 0.5  # what a refused setting has changed shows only after an accepted one


TUNING = Tuning()
