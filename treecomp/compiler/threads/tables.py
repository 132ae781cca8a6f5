"""What the pool's native code and the runtime agree on."""

from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import I64, POINTER, PointerTo
from treecomp.compiler.tables import record

# Does one piece of a job, and returns 0 or a status. After a status, no further piece starts.
DO_PIECE = Signature(I64, context=POINTER, piece=I64)

# CPython's locks work without the GIL, on every system, and any thread may release one.
LOCK_FUNCTIONS = (
    "PyThread_acquire_lock",
    "PyThread_allocate_lock",
    "PyThread_free_lock",
    "PyThread_release_lock",
)
POOL = record(**dict.fromkeys(LOCK_FUNCTIONS, "<i8"), mailboxes="<i8", helper_count="<i8")
MAILBOX = record(
    job="<i8",  # 0 if the helper is idle, the address of a JOB that it is offered, or TAKEN.
    wake_lock="<i8",  # It is held, unless the helper is to wake.
    is_waking="<i8",  # Whether the lock has been released. Releasing it twice would be an error.
    padding=("<i8", 5),  # To a cache line.
)
TAKEN = 1

# The caller sets the first five fields, and the others start at zero.
JOB = record(
    pool="<i8",
    do_piece="<i8",
    context="<i8",
    piece_count="<i8",
    helpers_wanted="<i8",
    next_piece="<i8",
    status="<i8",  # Those of all the pieces, joined.
    helpers_active="<i8",  # Those that are offered the job or are at work; one less once the caller sleeps.
    done_lock="<i8",  # What the caller sleeps on, or 0 before the start and after the finish.
)

# Runs a job, with up to that many helpers, and returns its status.
RUN_JOB = Signature(I64, pool=I64, do_piece=I64, context=I64, piece_count=I64, helpers_wanted=I64)
# The threads that a native function may use: so many, counting its own.
THREADS = record(run_job="<i8", pool="<i8", count="<i8")
# For a caller that works in Python. It starts the job, does so again to find more helpers, and finishes it.
JOB_STEP = Signature(job=PointerTo(JOB))
SERVE = Signature(pool=PointerTo(POOL), mailbox=PointerTo(MAILBOX))  # A helper's loop, which never returns.

# The *sharing drivers* are a DRIVER and a MATRIX_DRIVER that run a model's own on pieces of the rows. In
# place of the tables, they take this.
SHARING = record(
    threads="<i8",  # The address of a THREADS.
    driver="<i8",
    matrix_driver="<i8",
    tables="<i8",
    tile_rows="<i8",  # Shorter pieces would cost more a row.
    out_stride="<i8",  # In bytes, from row to row, like the next.
    margin_stride="<i8",  # 0 if there are no margins.
    column_count="<i8",
)
