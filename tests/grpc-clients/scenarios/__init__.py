"""What every client must be able to do. Each scenario is written once, and runs with all four."""

from collections.abc import Callable

from scenarios import crossing, kinds, leases, refusals
from scenarios.stage import Stage

SIGNED = "signed"

SCENARIOS: dict[str, Callable[[Stage], None]] = {
    # Those that wait longest start first.
    "expiry": leases.expiry,
    "change-invisible": leases.change_invisible,
    "recall": kinds.recall,
    "retry": leases.retry,
    "dead-letters": leases.dead_letters,
    "fifo-retry": leases.fifo_retry,
    "delayed": kinds.delayed,
    "check-back": kinds.check_back,
    "transactions": kinds.transactions,
    "normal": kinds.normal,
    "every-node": kinds.every_node,
    "fifo": kinds.fifo,
    "tag-filter": kinds.tag_filter,
    "sql-filter": kinds.sql_filter,
    "from-remoting": crossing.from_remoting,
    "to-remoting": crossing.to_remoting,
    "bad-requests": refusals.bad_requests,
    SIGNED: refusals.signed,
}
