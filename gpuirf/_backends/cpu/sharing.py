"""How the threads of a team share one tree.

A thread that has nothing to grow takes a waiting subtree from another's stack. If none is on offer,
it joins a pass over another's large node, and takes pieces of the rows until none is left. Sums are
integers and pieces keep their order, so the tree does not depend on who did what. No thread ever
waits for one that has not begun to help.

A helper is counted among the owner's VISITORS before it looks at what is on offer. The owner
withdraws an offer first, and then waits for its visitors to leave.
"""

import numpy as np

from gpuirf._backends.host.jit import compiled, inline
from gpuirf._backends.host.sampling import env_of, u64
from gpuirf._backends.protocol import N_CODES, SQUARE, TARGET, WEIGHT
from gpuirf._types import Array, Record

from .counting import add_to_slot, clear_slot, count_block, first_place, gather, move_cells
from .environments import sum_left
from .intrinsics import exchange, fetch_add, fetch_and, lowest_bit, pause, read
from .rows import list_environments, part, send_to_leaves, weigh_left, weigh_targets
from .workspace import BLOCK, NONE_GATHERED, ROW, UNFINISHED, Team, Workspace

# The kinds of pass. PART parts each piece on its own, and JOIN then puts the pieces together.
WEIGH, COUNT_BLOCK, COUNT_SLOT, SUM_BY_ENV, PART, JOIN, TO_LEAVES, WEIGH_LEAVES = range(8)

# The words of `job.signals`, after the sums of WEIGHT, TARGET and SQUARE. Those that idle threads
# watch have their own cache line. Bit i of OFFERS is for task i. Each lock guards a part of the
# histograms, so that several helpers can hand theirs in at once.
_NEXT_PIECE, _OPEN, _OFFERS, _VISITORS, _FIRST_LOCK = 3, 8, 9, 10, 16
_N_LOCKS = 8
_MOST_OFFERS = 62

_BLOCK_CELLS = np.arange(0, BLOCK * ROW, 8)


@inline
def is_shared(n_rows: int, team: Team, s: Record) -> bool:
    """Whether a pass is long enough to share, and some thread has nothing to grow."""
    return n_rows >= s.fit.least_shared and read(team.progress, UNFINISHED) < len(team.state)


@inline
def _wait_for_visitors(s: Record) -> None:
    while read(s.job.signals, _VISITORS):
        pause()


@inline
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inline
def _add_by_env(
    rows: Array, codes: Array, amount: Array, n: int, partial: Array, w: Workspace, s: Record
) -> None:
    begin, env_end = 0, w.gone_right  # the owner still needs its `env_end`
    for env in range(list_environments(rows, env_end)):
        sum_left(rows, codes, amount, begin, env_end[env], -1, n, w, s)
        first, begin = env_of(rows[u64(begin)]) * s.fit.n_channels * ROW, env_end[env]
        for channel in range(s.fit.n_channels):
            for lane in range(channel * ROW, channel * ROW + n + 1):
                fetch_add(partial, first + lane, w.left[u64(lane)])


@compiled
def _take_pieces(owner: int, w: Workspace, team: Team, s: Record) -> None:
    """Work on the owner's pass until no piece is left. Histograms are counted in this thread's."""
    theirs, size, pitch = team.state[owner], s.fit.piece, s.fit.pitch
    job, node, codes, partial = theirs.job, theirs.node, team.codes, team.partial[owner]
    rows, kind, signals = team.sample[owner][node.begin : node.end], job.kind, job.signals
    piece = fetch_add(signals, _NEXT_PIECE, 1)
    helps = owner != s.fit.thread and piece * size < len(rows)
    slot = 0 if helps else job.argument
    if helps and kind == COUNT_SLOT:
        clear_slot(slot, w.histogram, w.used_cells, s)
    elif helps:
        s.block.width = theirs.block.width
        for j in range(BLOCK):
            s.block.feature[j] = theirs.block.feature[j]
        for code in range(N_CODES if kind == SUM_BY_ENV else 0):
            s.lanes.of_code[code] = theirs.lanes.of_code[code]

    while piece * size < len(rows):
        first = piece * size
        some, amount = rows[first : first + size], team.amount[owner][2 * first :]
        gathered = team.gathered[owner][first * pitch : (first + len(some)) * pitch]
        gather(some, codes, job.to_gather, gathered, s)
        tested = gathered[job.j :]
        if kind == WEIGH:
            weight, total, squares = weigh_targets(some, team.sums[node.output], amount, s)
            fetch_add(signals, WEIGHT, weight)
            fetch_add(signals, TARGET, total)
            fetch_add(signals, SQUARE, squares)
        elif kind == COUNT_BLOCK:
            count_block(some, codes, amount, w.histogram, gathered, True, s)
        elif kind == COUNT_SLOT:
            add_to_slot(some, codes, amount, slot, w, s)
        elif kind == SUM_BY_ENV:
            _add_by_env(some, tested, amount, job.argument, partial, w, s)
        elif kind == PART:
            partial[piece] = part(some, tested, pitch, job.turn, job.limit, amount, w.gone_right)
        elif kind == JOIN:
            before = partial[piece - 1] if piece else 0
            n_left = partial[piece] - before
            _copy(amount[:n_left], rows[before:])
            _copy(amount[n_left : len(some)], rows[job.argument + first - before :])
        else:
            leaf_of = team.leaf_of[node.tree]
            send_to_leaves(some, tested, pitch, job.turn, job.limit, job.argument, leaf_of)
            if kind == WEIGH_LEAVES:
                weight, total = weigh_left(len(some), tested, pitch, job.turn, job.limit, amount)
                fetch_add(signals, WEIGHT, weight)
                fetch_add(signals, TARGET, total)
        piece = fetch_add(signals, _NEXT_PIECE, 1)

    if helps and COUNT_BLOCK <= kind <= COUNT_SLOT:
        place, to, cells = 0, 0, _BLOCK_CELLS[: s.block.width * ROW // 8]
        if kind == COUNT_SLOT:
            place, to, cells = first_place(0, s), first_place(job.argument, s), w.used_cells
        while read(signals, _OPEN):  # the owner is still counting
            pause()
        for step in range(_N_LOCKS):
            i = (s.fit.thread + step) % _N_LOCKS
            while exchange(signals, _FIRST_LOCK + i, 1):
                pause()
            own = cells[i * len(cells) // _N_LOCKS : (i + 1) * len(cells) // _N_LOCKS]
            move_cells(w.histogram, place, team.histogram[owner], to, own, s)
            exchange(signals, _FIRST_LOCK + i, 0)


@inline
def share(kind: int, argument: int, w: Workspace, team: Team, s: Record) -> None:
    """Make a pass over the node's rows, with whoever joins in. Its sums end in `job.signals`."""
    job = s.job
    job.kind, job.argument = kind, argument
    for word in range(_NEXT_PIECE + 1):
        job.signals[word] = 0
    exchange(job.signals, _OPEN, 1)
    _take_pieces(s.fit.thread, w, team, s)
    exchange(job.signals, _OPEN, 0)
    _wait_for_visitors(s)
    job.to_gather = NONE_GATHERED


@inline
def share_by_env(n_lanes: int, w: Workspace, team: Team, s: Record) -> None:
    """Fill `w.partial` with the sums left of each lane, for each of the node's environments."""
    for env in range(s.node.n_envs):
        last = w.sample[u64(s.node.begin + w.env_end[env] - 1)]
        for channel in range(s.fit.n_channels):
            first = (env_of(last) * s.fit.n_channels + channel) * ROW
            for lane in range(n_lanes + 1):
                w.partial[u64(first + lane)] = 0
    share(SUM_BY_ENV, n_lanes, w, team, s)


@inline
def share_parting(w: Workspace, team: Team, s: Record) -> int:
    """Part the node's rows in place, by the job's test, and count the left."""
    share(PART, 0, w, team, s)
    n_left = 0
    for piece in range((s.node.end - s.node.begin - 1) // s.fit.piece + 1):
        n_left += w.partial[piece]
        w.partial[piece] = n_left
    share(JOIN, n_left, w, team, s)
    return n_left


@inline
def offer(at: int, task: Record, s: Record) -> None:
    """Let another thread take the node that waits at this place in the stack, if its size suits."""
    n_rows = task.end - task.begin
    task.offered = s.fit.least_offered <= n_rows <= s.fit.most_offered and at < _MOST_OFFERS
    if task.offered:
        fetch_add(s.job.signals, _OFFERS, 1 << at)


@inline
def take_back(at: int, s: Record) -> bool:
    """Withdraw an offer. Return whether the node is still this thread's."""
    if fetch_and(s.job.signals, _OFFERS, ~(1 << at)) >> at & 1:
        return True
    _wait_for_visitors(s)
    return False


@inline
def _take_over(owner: int, at: int, w: Workspace, team: Team, s: Record) -> None:
    """Make another thread's waiting node the first task of this one."""
    fetch_add(team.progress, UNFINISHED, 1)
    w.tasks[0] = team.tasks[owner, at]
    task, node = w.tasks[0], team.state[owner].node
    s.node.tree, s.node.output = node.tree, node.output
    _copy(team.sample[owner][task.begin : task.end], w.sample)
    if task.counted:
        clear_slot(0, w.histogram, w.used_cells, s)
        place, to = first_place(task.slot, s), first_place(0, s)
        move_cells(team.histogram[owner], place, w.histogram, to, w.used_cells, s)
    task.top = task.end - task.begin
    task.begin, task.end, task.slot, task.offered = 0, task.top, 0, False


@inline
def find_work(w: Workspace, team: Team, s: Record) -> bool:
    """Take a subtree, and return True; or else help with a pass, if there is one."""
    n_threads = len(team.state)
    for step in range(1, n_threads):
        owner = (s.fit.thread + step) % n_threads
        signals = team.state[owner].job.signals
        offers = read(signals, _OFFERS)
        if offers:
            lowest = offers & -offers  # it is nearest to the root
            fetch_add(signals, _VISITORS, 1)
            taken = fetch_and(signals, _OFFERS, ~lowest) & lowest != 0
            if taken:
                _take_over(owner, lowest_bit(lowest), w, team, s)
            fetch_add(signals, _VISITORS, -1)
            return taken
    for step in range(1, n_threads):
        owner = (s.fit.thread + step) % n_threads
        signals = team.state[owner].job.signals
        if read(signals, _OPEN):
            fetch_add(signals, _VISITORS, 1)
            if read(signals, _OPEN):
                _take_pieces(owner, w, team, s)
            fetch_add(signals, _VISITORS, -1)
    pause()
    return False
