"""Turn probabilities into accept, review or reject. Needs only the base install."""

from juece.routing.cascade import AsyncCascade, Cascade, Routed, Stage
from juece.routing.certified import Certificate, Certified, Thresholds, load_thresholds
from juece.routing.policies import Band, Confident, Outcome, Policy, Reply, Route, Strictest

__all__ = [
    "AsyncCascade",
    "Band",
    "Cascade",
    "Certificate",
    "Certified",
    "Confident",
    "Outcome",
    "Policy",
    "Reply",
    "Route",
    "Routed",
    "Stage",
    "Strictest",
    "Thresholds",
    "load_thresholds",
]
