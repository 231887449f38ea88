"""`mapper.Generator`."""

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Self

import numpy as np

from mapper.errors import MapperError
from mapper.progress import WarningProgress
from mapper.runtime.board import Board
from mapper.runtime.session import Session
from mapper.target.arithmetic import Array
from snapshot_format.files.reading import load
from snapshot_format.snapshot import Snapshot


class Generator:
    """Runs a decoder that was compiled with `--context` on the emulator, one sequence at a time.

    It takes and gives the numbers of tokens, and makes the masks and positions itself.
    """

    def __init__(self, snapshot: str | os.PathLike[str] | Snapshot) -> None:
        snapshot = snapshot if isinstance(snapshot, Snapshot) else load(snapshot)
        manifest, progress, board = snapshot.manifest, WarningProgress(), Board()
        if manifest.decoder is None:
            raise MapperError(f"{manifest.network} is not compiled as a decoder. Compile it with --context N.")
        if manifest.samples_per_execution > 1:
            raise MapperError(f"{manifest.network} is fixed at several sequences. Export it with a batch of 1.")
        self._decoder = decoder = manifest.decoder
        self._slides = any(state.kind == "appended" for state in manifest.states)
        self.length = 0
        """The tokens that the cache holds."""
        for notice in manifest.notices:
            progress.warn(f"{manifest.network}: {notice}")
        with contextlib.ExitStack() as sessions:
            self._decode = self._prefill = sessions.enter_context(Session(snapshot, None, board, progress))
            if others := set(self._decode.input_names) - set(decoder.inputs):
                raise MapperError(
                    f"the input {min(others)!r} is no token, mask or position. "
                    "Compile with --state NAME for it, and give its value with set_state."
                )
            if prefill := snapshot.of_prefill():
                self._prefill = sessions.enter_context(Session(prefill, None, board, progress, self._decode))
            self._sessions = sessions.pop_all()

    def generate(self, prompt: Sequence[int], max_tokens: int, stop: Collection[int] = ()) -> Iterator[int]:
        """The likeliest token each time, until one of `stop`, which is left out, or until the context is full."""
        token = None
        for _ in range(min(max_tokens, max(self._decoder.context - len(prompt), 0) + 1)):
            token = int((self.start(prompt) if token is None else self.step(token)).argmax())
            if token in stop:
                return
            yield token

    def start(self, prompt: Sequence[int]) -> Array:
        """Empties the cache and takes a prompt. Returns the logits of the token after it."""
        tokens, chunk = self._checked(prompt, 0), self._width(self._prefill)
        self._decode.reset_state()
        self.length = 0
        while self.length < len(tokens):
            left = len(tokens) - self.length
            # Padding must come where it is overwritten or dropped first: at the end, or at a sliding cache's start.
            count = (left % chunk or chunk) if self._slides else min(left, chunk)
            if not self._slides and self.length + chunk > self._decoder.context:
                count = 1
            logits = self._call(self._prefill if count > 1 else self._decode, tokens[self.length :][:count])
        return logits

    def step(self, token: int) -> Array:
        """Adds a token. Returns the logits of the next."""
        return self._call(self._decode, self._checked([token], self.length))

    def set_state(self, name: str, values: Any) -> None:
        """For a state that no output updates, such as an encoder's keys. `start` leaves it as it is."""
        self._decode.set_state(name, values)

    def close(self) -> None:
        self._sessions.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _checked(self, given: Sequence[int], before: int) -> Array:
        tokens, context = np.asarray(given), self._decoder.context
        vocabulary = (self._decode.manifest.values()[self._decoder.logits].shape or (0,))[-1]
        if tokens.ndim != 1 or tokens.dtype.kind not in "iu" or not ((tokens >= 0) & (tokens < vocabulary)).all():
            raise MapperError(f"these are no tokens. Give one or more whole numbers from 0 to {vocabulary - 1}.")
        if before + len(tokens) > context:
            raise MapperError(
                f"{before + len(tokens)} tokens do not fit the context of {context}. Compile with a larger --context."
            )
        return tokens

    def _width(self, session: Session) -> int:
        return (session.manifest.values()[self._decoder.tokens].shape or (1,))[-1]

    def _call(self, session: Session, tokens: Array) -> Array:
        decoder, values, width = self._decoder, session.manifest.values(), self._width(session)
        padding = width - len(tokens)
        before = padding if self._slides else 0
        slots = (values[decoder.mask].shape or (1,))[-1]
        positions = self.length - before + np.arange(width)
        filled = np.arange(slots) < self.length - before + width
        inputs = {
            decoder.tokens: np.pad(tokens, (before, padding - before)),
            decoder.mask: filled[::-1] if self._slides else filled,
            decoder.positions: np.maximum(positions, 0),
            decoder.slots: np.arange(slots - width, slots) if self._slides else positions,
        }
        results = session(
            [inputs[name].astype(values[name].dtype).reshape(values[name].shape or ()) for name in session.input_names]
        )
        self.length += len(tokens)
        logits: Array = results[session.output_names.index(decoder.logits)]
        rows = logits.reshape(-1, logits.shape[-1])
        if padding > before and len(rows) < width:
            raise MapperError("the model gives only the last token's logits, which padding hides. Leave out --prefill.")
        return np.array(rows[before - padding - 1])
