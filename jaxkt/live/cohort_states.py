"""The states of many live students, kept on the host. A batch reads and writes only its own rows."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxkt.batching.coding import previous_items, split_time
from jaxkt.batching.lanes import gather
from jaxkt.core.driver import Carry
from jaxkt.core.lookup import Events
from jaxkt.core.params.declaration import ITEM, PREVIOUS_ITEM
from jaxkt.data.responses import BLANK
from jaxkt.data.sort import latest, run_starts, stable_order
from jaxkt.data.vocabulary import id_text, tidy_id
from jaxkt.errors import InputError
from jaxkt.live.batch_step import absorb_all
from jaxkt.live.cohort_inputs import Batch, Codes
from jaxkt.live.inputs import require_id
from jaxkt.live.pair_table import PairTable, pair_keys, write_rows
from jaxkt.live.replays import Followed, Latest, follow
from jaxkt.live.single_step import Rows

if TYPE_CHECKING:
    from jaxkt.api.fitted_filter import FittedFilter

NOBODY = 0  # the code of a student who is only asked about; its row stays empty
STEP_NUMBERS = 1 << 30


class States:
    """Attributes:
    names: the students' ids; the first has the code 1.
    own: by student code, the carry without its tables, and the last answer's step label and columns,
        and what is kept of the `latest` answers.
    skills, answered, previous: by student and skill, item or combination.
    """

    def __init__(self, fitted: "FittedFilter") -> None:
        self.fitted, self.coding, self.forms = fitted, fitted.coding, fitted.stepper.forms
        blank, empty = fitted.coding.blank_event(), np.zeros(self.forms.student.size, np.int32)
        first = {
            "state": empty,
            "controls": blank.controls,
            "classes": blank.classes,
            "latest": Latest.blank(),
        }
        self.own = jax.tree.map(lambda leaf: leaf[None], first) | {"label": np.array([None])}
        self.skills, self.answered, self.previous = (
            PairTable(self.forms.skill.size),
            PairTable(0),
            PairTable(1),
        )
        self.names: list[Any] = []
        self._codes = Codes()

    def codes(self, students: Any, new: dict[str, Any] | None = None, tidy: bool = True) -> np.ndarray:
        """Unknown students are `NOBODY`, unless they are put in `new`, with the codes that `admit` gives."""

        def resolve(student: Any) -> int:
            known, name = self._codes.known, student
            if tidy and id_text(student) not in known:
                require_id(student, "student")
                name = tidy_id(student) if isinstance(student, str) else student
            if (text := id_text(name)) in known:
                return known.setdefault(student, known[text])
            return NOBODY if new is None else new.setdefault(text, (len(self.names) + len(new) + 1, name))[0]

        codes = self._codes.of(students, resolve)
        if (lacking := len(self.names) + len(new or ()) + 1 - len(self.own["label"])) > 0:
            more = max(lacking, len(self.names))
            self.own = jax.tree.map(lambda rows: np.concatenate([rows, rows[:1].repeat(more, 0)]), self.own)
        return codes

    def admit(self, new: dict[str, Any]) -> None:
        for text, (code, student) in new.items():
            self._codes.known[text] = self._codes.known[student] = code
            self.names.append(student.item() if isinstance(student, np.generic) else student)

    def run(self, batch: Batch, keep: bool) -> np.ndarray:
        """P(correct) before each answer. With `keep` they are absorbed: all, or after an error none."""
        new: dict[str, Any] = {}
        student = self.codes(batch.students, new if keep else None)
        if keep or batch.coding.timed:
            self._require_in_order(batch, student)
        followed = self._followed(batch, student) if keep else None
        when = [key for key in (batch.times, batch.order) if key is not None]
        order, rounds, earlier = _in_rounds(student if keep else np.arange(len(student)), when)
        student = student.take(order)
        state = self.own["state"].take(student, axis=0)
        events = self._completed(batch, student, self.forms.student.unpack(state), order)
        slots = batch.coding.lookup.slots[:, : None if self.fitted.stepper.skill_rows else 0]
        keys = pair_keys(student[:, None], slots.take(events.combination, axis=0).view(np.uint32))
        places = self.skills.claim(keys) if keep else np.arange(keys.size).reshape(keys.shape)
        rows = Rows(state, self.skills.rows.take(places, axis=0) if keep else self.skills.get(keys))
        program = self.fitted.filter, self.forms, self.fitted.device_params, batch.coding.device_lookup
        finish = absorb_all(*program, events, rows, Rows(earlier, _earlier(places)), rounds)
        if keep:
            self._note(batch, order, student, events)  # while the device works
        p = np.empty(len(student))
        p[order] = finish()
        if keep:
            write_rows(self.own["state"], student, rows.student)
            write_rows(self.skills.rows, places, rows.skills)
            if followed is not None:
                for whole, own in zip(self.own["latest"], followed.latest, strict=True):
                    whole[followed.students] = own
            self.coding = batch.coding
            self.admit(new)
        return p

    def lanes(self, codes: np.ndarray, skill_rows: int) -> tuple[Carry, Events]:
        """Those students' carries, with tables of so many rows, and their latest answers."""
        skills = self.skills.get(pair_keys(codes[:, None], np.arange(skill_rows)))
        carry = self.forms.carry(Rows(self.own["state"][codes], skills))
        controls, classes = jax.tree.map(
            lambda rows: rows[codes], (self.own["controls"], self.own["classes"])
        )
        last = self.coding.asking(*np.zeros((2, len(codes))))
        return carry, last._replace(step=carry.step, time=carry.time, controls=controls, classes=classes)

    def _require_in_order(self, batch: Batch, student: np.ndarray) -> None:
        if batch.times is not None and (late := batch.times < self.own["latest"].time[student] - 1e-3).any():
            raise InputError(
                f"An answer of the student {id_text(batch.students[late.argmax()])!r} lies before their "
                "previous one, so the batch is refused. Give each answer once, and each student's in order."
            )

    def _followed(self, batch: Batch, student: np.ndarray) -> Followed | None:
        """Refuse a replay. Single answers without times cannot be told from retries, and are not followed."""
        rows, events = np.flatnonzero(batch.events.correct != BLANK), batch.events
        if not len(rows) or (batch.times is None and not batch.is_log):
            return None
        times, numbers = (None if own is None else own[rows] for own in (batch.times, batch.numbers))
        answers = batch.items[rows], events.combination[rows], events.correct[rows]
        followed = follow(
            self.own["latest"], student[rows], times, numbers, *answers, batch.coding.bank.has_items
        )
        if followed.replayed is not None:
            who = id_text(batch.students[rows[followed.replayed]])
            raise InputError(
                f"The cohort has had these answers already, such as those of the student {who!r}, so the "
                "batch is refused. Give only new answers."
            )
        return followed

    def _completed(self, batch: Batch, student: np.ndarray, last: Carry, order: np.ndarray) -> Events:
        """The events in that `order`, with what the batch does not say taken from each student's last."""
        events, coding = gather(batch.events, order), batch.coding
        step = (last.step + 1 + events.step) % STEP_NUMBERS
        if batch.labels is not None:
            goes_on = (batch.labels[order] == self.own["label"][student]) & batch.labels[order].astype(bool)
            step = np.where(goes_on, last.step, step)
        time = last.time
        if batch.times is not None and coding.timed:
            time = split_time(batch.times[order], len(order))
        classes = {name: events.classes.get(name, own[student]) for name, own in self.own["classes"].items()}
        if PREVIOUS_ITEM in classes:
            before = self.previous.get(pair_keys(student, events.combination))[:, 0] - 1
            classes[PREVIOUS_ITEM] = previous_items(
                student, events, np.where(before < 0, coding.sizes[ITEM], before)
            )
        return events._replace(
            first=np.zeros(len(student), bool),
            step=step.astype(np.int32),
            time=time,
            controls=np.where(
                np.isnan(events.controls), self.own["controls"].take(student, axis=0), events.controls
            ),
            classes={name: codes.astype(np.int32) for name, codes in classes.items()},
        )

    def _note(self, batch: Batch, order: np.ndarray, student: np.ndarray, events: Events) -> None:
        if (blank := events.correct == BLANK).any():
            order, student, events = jax.tree.map(lambda column: column[~blank], (order, student, events))
        self.own["label"][student] = None if batch.labels is None else batch.labels[order]
        write_rows(self.own["controls"], student, events.controls)
        for name, codes in events.classes.items():
            self.own["classes"][name][student] = codes
        self.answered.claim(pair_keys(student, batch.items[order].view(np.uint32)))
        if PREVIOUS_ITEM in events.classes:
            self.previous.put(pair_keys(student, events.combination), events.item[:, None] + 1)


def _in_rounds(student: np.ndarray, when: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """An order with everyone's first answers first; each one's round; and `_earlier` of their students."""
    by_student, place = (
        stable_order([student, *when]),
        np.arange(len(student)),
    )
    rounds = place - latest(run_starts([student.take(by_student)]))
    # NumPy radix-sorts narrow keys.
    turn = np.argsort(rounds.astype(np.min_scalar_type(rounds.max())), kind="stable")
    place[turn], rounds = place.copy(), rounds.take(turn)
    return by_student.take(turn), rounds, place.take(turn - (rounds > 0))


def _earlier(keys: np.ndarray) -> np.ndarray:
    """For each entry, the flat place of the last one before it with the same key, or else its own."""
    flat, source = keys.ravel(), np.arange(keys.size)
    order = stable_order([flat])
    repeats = np.flatnonzero(np.diff(flat.take(order)) == 0)
    source[order[repeats + 1]] = order[repeats]
    return source.reshape(keys.shape)
