"""Rules side by side."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pcr_kernels import Array

from .rules import DEFAULT, RULES, Retention, resolve
from .spectra import Spectrum, spectrum


class Report(Mapping[str, Retention]):
    """Each rule's result by name, with the spectrum that they judged."""

    def __init__(self, found: Spectrum, results: dict[str, Retention]) -> None:
        self.spectrum, self._results = found, results

    @property
    def n_components(self) -> Array:
        """The default rule's count, or the first rule's if that one was left out."""
        return self._results.get(DEFAULT, next(iter(self.values()))).n_components

    def __getitem__(self, name: str) -> Retention:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        found = self.spectrum
        lines = [f"{found.matrix} matrix of {found.n_samples} rows and {found.n_features} columns"]
        lines += [f"{name:14} {each.n_components}  {each.reason}" for name, each in self.items()]
        return "\n".join(lines)


def retain(x: Any, /, *, rules: Iterable[Any] | None = None, **options: Any) -> Report:
    """Run retention rules on data or a `Spectrum`. ``options`` are those of `spectrum`."""
    chosen = [resolve(rule) for rule in (RULES if rules is None else rules)]
    given = x if isinstance(x, Spectrum) else spectrum(x, **options)
    found = given._decomposition
    with found.backend.guard():
        return Report(
            given, {rule.name: rule.present(rule.decide(found), found) for rule in chosen}
        )
