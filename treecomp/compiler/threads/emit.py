"""Share a job's pieces among threads."""

from __future__ import annotations

from llvmlite import ir

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function, defines, subroutine
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.types import I32, I64
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.threads.emit_drivers import emit_sharing_drivers
from treecomp.compiler.threads.tables import DO_PIECE, JOB, JOB_STEP, MAILBOX, POOL, RUN_JOB, SERVE, TAKEN

_RECRUITS_AT_ONCE = 2
_SPINS = 4096  # About 0.1 ms. The last pieces are short, and waking the caller would take as long.


def emit_threads(module: ir.Module, name: str, config: KernelConfig) -> None:
    """Emit `name`, a RUN_JOB, then `name`_start, `name`_finish, `name`_serve, and the sharing drivers."""
    _emit_start(module, f"{name}_start")
    _emit_finish(module, f"{name}_finish")
    _emit_serve(module, f"{name}_serve")

    f = Function(module, name, RUN_JOB)
    job = f.stack(JOB, 1)
    job.at(0).store(**vars(f.arguments), next_piece=0, status=0, helpers_active=0, done_lock=0)
    f.call(f"{name}_start", JOB_STEP, job=job)
    _do_pieces(f, job=job)
    f.call(f"{name}_finish", JOB_STEP, job=job)
    f.finish(job.at(0).status)
    emit_sharing_drivers(module, name)


class _Pool:
    """Emits uses of a POOL's locks and mailboxes."""

    def __init__(self, f: Function, address: Value) -> None:
        self._f = f
        self._fields = Pointer.from_address(address, POOL).at(0)
        self.mailboxes = Pointer.from_address(self._fields.mailboxes, MAILBOX)
        self.helper_count = self._fields.field("helper_count").atomic_load()

    def new_lock(self) -> Value:
        """Return a lock, or 0 if there is no memory for one."""
        lock: Value = self._f.call_external(self._fields.PyThread_allocate_lock, I64)
        return lock

    def acquire(self, lock: Value) -> None:
        waits = self._f.constant(1, I32)
        self._f.call_external(self._fields.PyThread_acquire_lock, I32, lock, waits)

    def release(self, lock: Value) -> None:
        self._f.call_external(self._fields.PyThread_release_lock, None, lock)

    def free(self, lock: Value) -> None:
        self._f.call_external(self._fields.PyThread_free_lock, None, lock)


@defines(JOB_STEP)
def _emit_start(f: Function) -> None:
    job = f.arguments.job.at(0)
    with f.when(job.done_lock == 0):
        pool = _Pool(f, job.pool)
        job.store(done_lock=pool.new_lock())
        with f.when(job.done_lock != 0):
            pool.acquire(job.done_lock)
    _recruit(f)


@subroutine(JOB_STEP)
def _recruit(f: Function) -> None:
    """Offer the job to a few idle helpers, if it wants more and has pieces for them."""
    job = f.arguments.job.at(0)
    pool = _Pool(f, job.pool)
    wanted = job.field("helpers_wanted")
    active = job.field("helpers_active")
    has_pieces = job.field("next_piece").atomic_load() < job.piece_count
    with f.when(has_pieces & (job.done_lock != 0)):
        recruited = f.variable(0)
        with f.each(pool.mailboxes, 0, pool.helper_count) as mailbox:
            with f.when((recruited.value == _RECRUITS_AT_ONCE) | (wanted.atomic_load() <= 0)):
                f.finish()
            with f.when(mailbox.field("job").atomic_load() == 0):
                # The helper is counted before the offer, since it may be done before this thread goes on.
                active.atomic("add", 1)
                is_recruited = f.variable(wanted.atomic("sub", 1) > 0)
                with f.when(is_recruited.value):
                    is_recruited.value = mailbox.field("job").atomic_replace(0, f.arguments.job.address())
                with f.if_else(is_recruited.value) as (succeeded, failed):
                    with succeeded:
                        _wake(f, pool, mailbox)
                        recruited.value += 1
                    with failed:
                        wanted.atomic("add", 1)
                        active.atomic("sub", 1)
    f.finish()


def _wake(f: Function, pool: _Pool, mailbox: Record) -> None:
    with f.when(mailbox.field("is_waking").atomic("xchg", 1) == 0):
        pool.release(mailbox.wake_lock)


@subroutine(JOB_STEP)
def _do_pieces(f: Function) -> None:
    job = f.arguments.job.at(0)
    with f.loop() as loop:
        piece = job.field("next_piece").atomic("add", 1)
        loop.break_unless(piece < job.piece_count)
        _recruit(f)  # Before every piece, since helpers that were busy with another job may be idle by now.
        status = f.call(job.do_piece, DO_PIECE, context=Pointer.from_address(job.context), piece=piece)
        with f.when(status != 0):
            job.field("status").atomic("or", status)
            job.field("next_piece").atomic("xchg", job.piece_count)
    f.finish()


@defines(JOB_STEP)
def _emit_finish(f: Function) -> None:
    """Start no further piece, and wait until no helper uses the job."""
    job = f.arguments.job.at(0)
    pool = _Pool(f, job.pool)
    active = job.field("helpers_active")
    with f.when(job.done_lock != 0):
        job.field("next_piece").atomic("xchg", job.piece_count)
        # Offers that are still open are taken back. On a busy machine, a helper may not wake for a long time.
        with (
            f.each(pool.mailboxes, 0, pool.helper_count) as mailbox,
            f.when(mailbox.field("job").atomic_load() == f.arguments.job.address()),
            f.when(mailbox.field("job").atomic_replace(f.arguments.job.address(), 0)),
        ):
            active.atomic("sub", 1)
        spins = f.variable(0)
        with f.loop() as loop:
            loop.break_unless((spins.value < _SPINS) & (active.atomic_load() > 0))
            f.pause()
            spins.value += 1
        with f.when(active.atomic("sub", 1) > 0):
            pool.acquire(job.done_lock)
        pool.release(job.done_lock)
        pool.free(job.done_lock)
        job.store(done_lock=0)


@defines(SERVE)
def _emit_serve(f: Function) -> None:
    pool = _Pool(f, f.arguments.pool.address())
    mailbox = f.arguments.mailbox.at(0)
    with f.loop():
        pool.acquire(mailbox.wake_lock)
        mailbox.field("is_waking").atomic("xchg", 0)
        offered = mailbox.field("job").atomic_load()
        with f.when(offered > TAKEN), f.when(mailbox.field("job").atomic_replace(offered, TAKEN)):
            job = Pointer.from_address(offered, JOB)
            done_lock = job.at(0).done_lock
            _do_pieces(f, job=job)
            mailbox.field("job").atomic("xchg", 0)
            # After this the job may be gone. The count was 0 only if the caller waits for this helper alone.
            with f.when(job.at(0).field("helpers_active").atomic("sub", 1) == 0):
                pool.release(done_lock)
