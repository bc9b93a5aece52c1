"""When to refresh next and how, going by what the refreshes so far have done."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from akash_ext import ActionRecord, Resources
from akash_ext_reservation_release.amounts import least

Method = Literal["annotate", "recreate"]

# Refreshes come in pairs, one of each method: three pairs, and from then on one an hour.
_MOST_MISSES = 6
_FIRST_PAUSE, _LATER_PAUSE = timedelta(seconds=2), timedelta(seconds=8)
_AFTER_GIVING_UP = timedelta(hours=1)


class Pursuit(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The refreshes made since a ghost appeared."""

    size: Resources
    """The ghost when it was last measurable."""
    since: datetime
    """When it appeared, or a refresh last worked."""
    judged: datetime
    """When the latest refresh that is counted here ended."""
    tries: int = 0
    """Refreshes since then."""
    misses: int = 0
    """Those of them that plainly had no effect."""
    tried_on: Resources | None = None
    """The ghost that the latest miss left."""
    residue: Resources | None = None
    """What refreshing has been given up on. Anything beyond it is a new ghost."""

    def after(self, refreshes: Iterable[ActionRecord], size: Resources) -> "Pursuit":
        pursuit = replace(self, size=size, residue=self.residue and least(self.residue, size))
        for record in refreshes:
            if record.finished_at > pursuit.judged:
                pursuit = pursuit._counting(record)
        return pursuit

    def due(self) -> datetime:
        if self._in_mid_pair:
            return self.judged
        if self.residue is not None and self.size.fits_in(self.residue):
            return self.judged + _AFTER_GIVING_UP
        if self.tried_on is None or not self.size.fits_in(self.tried_on):
            return self.judged
        return self.judged + (_FIRST_PAUSE if self.misses <= 2 else _LATER_PAUSE)

    def method(self, preferred: Method) -> Method:
        other: Method = "recreate" if preferred == "annotate" else "annotate"
        return other if self._in_mid_pair else preferred

    @property
    def _in_mid_pair(self) -> bool:
        return self.tries % 2 == 1

    def _counting(self, record: ActionRecord) -> "Pursuit":
        at = record.finished_at
        if record.result == "worked":
            return Pursuit(size=self.size, since=at, judged=at, residue=self.residue)
        tried = replace(self, judged=at, tries=self.tries + 1)
        if record.result != "no-effect":
            return tried
        misses = self.misses + 1
        residue = self.size if misses >= _MOST_MISSES and not tried._in_mid_pair else self.residue
        return replace(tried, misses=misses, tried_on=self.size, residue=residue)
