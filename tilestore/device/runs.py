"""Cut an access to neighbouring elements into the widest instructions that its address allows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tilestore.compiler.control import branch
from tilestore.compiler.pointers import Pointer
from tilestore.compiler.values import Condition, Integer, Value, cast, minimum
from tilestore.device.words import WORD, regroup, rotate, shift_down, shift_up, zero_words
from tilestore_reference.dtypes import PACKED_BYTES

# One instruction: (pointer, width in bytes, words to send) -> words received. Either may be empty.
type Access = Callable[[Pointer, int, list[Value]], list[Value]]


@dataclass(frozen=True)
class Run:
    """`count` elements side by side in memory, of which only the first `live` may be touched."""

    pointer: Pointer
    dtype: np.dtype
    count: int = 1  # a power of two
    live: Integer | None = None  # an int32; None for all
    aligned: bool = False  # the caller promises a multiple of min(16, byte_count)

    @property
    def byte_count(self) -> int:
        """The size of all the lanes, live or not."""
        return self.count * self.dtype.itemsize

    def transfer(
        self, access: Access, lanes: Sequence[Value] = (), *, receive: bool, widest: int = 16
    ) -> list[Value]:
        """Cover each live byte once with aligned accesses of at most `widest` bytes.

        They send `lanes`. With `receive`, the result is the lanes that came back, zero if not live.
        """
        width = min(widest, self.byte_count)
        sent = regroup(lanes, WORD) if lanes else []

        def issue(pointer: Pointer, width: int, words: list[Value]) -> list[Value]:
            reply = access(pointer, width, words)
            return reply if receive else []

        def whole() -> list[Value]:
            return [
                word
                for at in range(0, self.byte_count, width)
                for word in issue(self.pointer + at, width, sent[at // 4 :])
            ]

        def in_pieces() -> list[Value]:
            return [
                word
                for at in range(0, self.byte_count, PACKED_BYTES)
                for word in self._transfer_pieces(issue, at, sent[at // 4 :][:4], receive, width)
            ]

        is_whole: Condition = True if self.live is None else self.live >= self.count
        if not self.aligned and width > self.dtype.itemsize:
            is_whole = (self.pointer.address % width == 0) & is_whole
        received = branch(is_whole, whole, in_pieces)
        return regroup(received, self.dtype)[: self.count] if receive else []

    def _transfer_pieces(
        self, access: Access, start: int, sent: list[Value], receive: bool, widest: int
    ) -> list[Value]:
        """Transfer up to 16 bytes that are ragged or misaligned.

        The words are rotated once to line up with memory. Each piece then has few places to be.
        """
        span = min(PACKED_BYTES, self.byte_count)
        live = cast(self.count if self.live is None else self.live, np.int32)
        excess = 0 if self.aligned else (self.pointer.address % widest).astype(np.int32)
        first = cast(excess, np.int32) & -self.dtype.itemsize
        end = first + minimum(live * self.dtype.itemsize - start, span)
        origin = self.pointer + (start - first)

        frame = zero_words(span)
        sent = sent and rotate(sent, -first)
        for taken, at, width in self._pieces(first, end, widest):
            place = at & 4 * len(frame) - 1
            issue = partial(
                access, origin + at.astype(WORD), width, sent and shift_down(sent, place)
            )
            words = branch(taken, issue, partial(zero_words, width * receive))
            if receive:
                placed = shift_up([*words, *zero_words(span)][: len(frame)], place)
                frame = [a | b for a, b in zip(frame, placed, strict=True)]
        return rotate(frame, first) if receive else []

    def _pieces(self, first: Value, end: Value, widest: int) -> Iterator[tuple[Value, Value, int]]:
        """(whether taken, offset, width) of the largest aligned blocks in `range(first, end)`.

        Widths grow until the offset is aligned, then shrink to fit the end. Every thread walks the
        same short list, so rows that are aligned differently do not take separate paths.
        """
        narrow = [width for width in (1, 2, 4, 8) if self.dtype.itemsize <= width < widest]
        for width in [] if self.aligned else narrow:
            at = (first + (width - 1)) & -width
            yield (at & width != 0) & (at + width <= end), at | width, width
        if widest < self.byte_count:  # else this block is the whole run, which has its own path
            for offset in range(0, min(PACKED_BYTES, self.byte_count), widest):
                yield (first <= offset) & (offset + widest <= end), cast(offset, np.int32), widest
        for width in reversed(narrow):
            at = end & -2 * width
            yield (end & width != 0) & (at >= first), at, width
