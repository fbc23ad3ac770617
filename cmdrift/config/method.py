"""The method's settings and its two profiles."""

import pkgutil
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, Literal, Self

from cmdrift.config.declare import check, setting
from cmdrift.config.learner import OWN_LEARNERS, check_learner

Profile = Literal["default", "paper"]
Metric = Literal["euclidean", "manhattan", "chebyshev"]
Solve = Literal["nearest_enemy", "neighbors"]
RegionMethod = Literal["contrast", "cmdrdi"]
DETECTORS = ("sequential", "cmdd", "aadd")  # those that are on by default, in their order


@dataclass(frozen=True)
class Config:
    """Every setting of one pipeline. `Config.of` fills in a profile's choices."""

    profile: Profile = setting("default", "`paper` makes the papers' choices.", needs_reset=True)
    window: int = setting(
        500, "Rows in each of the two windows, w_p and w_c.", (20, 50_000), needs_reset=True
    )
    warmup: int = setting(100, "Rows read before the schema and first model.", (1, 50_000))
    stride: int = setting(500, "Rows between CM-DD tests and sample updates.", (1, 50_000))
    false_alarm_interval: int = setting(
        100_000, "Mean rows between false alarms, for all detectors together.", (100, 10**12)
    )
    detectors: tuple[str, ...] = setting(DETECTORS, "Any of: sequential, cmdd, aadd.")
    solve: Solve = setting("neighbors", "CM-DD's rule for when one row solves another.")
    metric: Metric = setting("euclidean", "Distance between rows. The committee has its own.")
    scale: bool = setting(True, "Put features on a common scale before measuring distance.")
    region: RegionMethod = setting("contrast", "How a drift region is found.")
    learner: str = setting(
        "committee", "committee, knn, nb, tree, svm, or a scikit-learn classifier's name."
    )
    learner_params: dict[str, Any] = field(
        default_factory=dict,
        metadata={"help": "Parameters of a scikit-learn learner.", "bounds": None},
    )
    neighbors: int = setting(5, "k of the noise filter and the kNN learner.", (1, 50))
    sample_size: int = setting(1000, "Most rows in the filtered sample.", (20, 100_000))
    publish_every: int = setting(10_000, "Most rows between model updates.", (1, 10**12))
    seed: int = setting(0, "Seed of all randomness.", (0, 2**31 - 1))

    def __post_init__(self) -> None:
        check(self)
        if added := sorted(set(self.detectors) - set(DETECTORS)):
            known = _detector_modules()
            if unknown := [name for name in added if name not in known]:
                raise ValueError(f"detectors must be among {', '.join(known)}, not {unknown}")
        for name in ("warmup", "stride"):
            if getattr(self, name) > self.window:
                raise ValueError(f"{name} must not exceed window ({self.window})")
        if self.learner not in OWN_LEARNERS:
            check_learner(self.learner, self.learner_params, self.scale)
        in_order = (name for name in (*DETECTORS, *added) if name in self.detectors)
        object.__setattr__(self, "detectors", tuple(in_order))

    @property
    def is_paper(self) -> bool:
        """Whether to use the papers' fixed thresholds and their rules for the sample."""
        return self.profile == "paper"

    @classmethod
    def of(cls, profile: Profile = "default", **chosen: Any) -> Self:
        """The profile's settings, overruled by those in `chosen` that are not None.

        >>> Config.of("paper", window=100).warmup
        100
        """
        chosen = {name: value for name, value in chosen.items() if value is not None}
        window = chosen.get("window", cls.window)
        # Other learners see new rows only through the sample, so it is updated more often.
        stride = window if chosen.get("learner", cls.learner) == "committee" else window // 5
        preset: dict[str, Any] = {"warmup": min(cls.warmup, window), "stride": stride}
        if profile == "paper":
            preset = {
                "warmup": window,
                "stride": 1,
                "detectors": ("cmdd", "aadd"),
                "solve": "nearest_enemy",
                "scale": False,
                "region": "cmdrdi",
                "learner": "knn",
                "sample_size": 10_000,
            }
        return cls(profile=profile, **(preset | chosen))


def _detector_modules() -> list[str]:
    """Each module of `cmdrift/detectors/` is a detector. Listing them imports none."""
    package = find_spec("cmdrift.detectors")
    assert package
    modules = pkgutil.iter_modules(package.submodule_search_locations)
    return [module.name for module in modules if not module.ispkg]
