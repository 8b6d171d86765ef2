"""Which overcommits the record proves, worked out from a copy of the state after each event."""

from math import inf
from typing import NamedTuple


class Grant(NamedTuple):
    claims: list[dict]
    # sacct gave its totals, and the claims are only an even spread of those.
    is_spread: bool

    def amount(self, quantity, names=None):
        return sum(
            claim[quantity] for claim in self.claims if names is None or claim["resource"] in names
        )

    def hosts(self):
        return {claim["resource"] for claim in self.claims}


class Moment(NamedTuple):
    """`exceeded` has the resources and quantities whose claims, taken at their word, do not fit."""

    declared: dict[str, dict]
    grants: list[Grant]
    exceeded: set[tuple[str, str]]


class Overcommits:
    def __init__(self, moments):
        self._moments = moments
        self._edges = {
            (fields.get("parent"), name)
            for moment in moments
            for name, fields in moment.declared.items()
        }
        self._peaks = {}

    def subjects(self):
        """One resource for each finding."""
        sure, proven = [], set()
        for index in range(len(self._moments)):
            onsets = self._onsets(index)
            for name in {name for name, _ in onsets}:
                quantities = [quantity for other, quantity in onsets if other == name]
                if any(self._is_doubted(index, name, quantity) for quantity in quantities):
                    proven |= {(name, self._proof(index, name, one)) for one in quantities}
                else:
                    sure.append(name)
        return sure + [name for name, index in proven if index is not None]

    def _onsets(self, index):
        before = self._moments[index - 1].exceeded if index else set()
        return self._moments[index].exceeded - before

    def _family(self, names):
        """These and all that ever were their parts."""
        family = set(names)
        while parts := {part for whole, part in self._edges if whole in family} - family:
            family |= parts
        return family

    def _peak(self, name, quantity):
        if (name, quantity) not in self._peaks:
            family = self._family([name])
            known = [
                [moment.declared[part][quantity] for part in _known(moment, quantity) & family]
                for moment in self._moments
            ]
            self._peaks[name, quantity] = max(map(sum, known)) if any(known) else inf
        return self._peaks[name, quantity]

    def _spread_over(self, moment, name, quantity):
        family = self._family([name])
        return [
            grant
            for grant in moment.grants
            if grant.is_spread and grant.amount(quantity) and grant.hosts() & family
        ]

    def _is_doubted(self, index, name, quantity):
        moment = self._moments[index]
        known_before = set().union(*(_known(one, quantity) for one in self._moments[:index]))
        new_parts = (_known(moment, quantity) - known_before) & (self._family([name]) - {name})
        return bool(new_parts or self._spread_over(moment, name, quantity))

    def _proof(self, onset, name, quantity):
        """The first moment of the episode at which no spread could fit."""
        family, peak = self._family([name]), self._peak(name, quantity)
        for index in range(onset, len(self._moments)):
            if index > onset and (name, quantity) in self._onsets(index):
                return None
            moment = self._moments[index]
            if sum(grant.amount(quantity, family) for grant in moment.grants) <= peak:
                continue
            pools = [{name}, *(one.hosts() for one in self._spread_over(moment, name, quantity))]
            if any(self._is_overfull(moment, pool, quantity) for pool in pools):
                return index
        return None

    def _is_overfull(self, moment, pool, quantity):
        inside = self._family(pool)

        def least(grant):
            if not grant.is_spread:
                return grant.amount(quantity, inside)
            elsewhere = sum(self._peak(host, quantity) for host in grant.hosts() - inside)
            return max(grant.amount(quantity) - elsewhere, 0)

        return sum(map(least, moment.grants)) > sum(self._peak(name, quantity) for name in pool)


def _known(moment, quantity):
    return {name for name, fields in moment.declared.items() if quantity in fields}
