"""ZenML turns an integration off when a package is outside its range, but tells pip nothing of that range."""

import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from zenml.integrations.kubeflow import KubeflowIntegration
from zenml.integrations.kubernetes import KubernetesIntegration
from zenml.integrations.s3 import S3Integration

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def versions_near(*requirements):
    """Each bound, its neighbours, and both far ends: wherever one range can differ from another."""
    found = {"0.0.1", "99999"}
    for bound in (Version(each.version) for requirement in requirements for each in requirement.specifier):
        major, minor, micro = bound.major, bound.minor, bound.micro
        found |= {str(bound), f"{major}.{minor}.{micro}.1", f"{major}.{minor + 1}", f"{max(major - 1, 0)}.999"}
    return found


@pytest.mark.parametrize(
    ("integration", "extra"), [(KubernetesIntegration, "s3"), (S3Integration, "s3"), (KubeflowIntegration, "kubeflow")]
)
def test_our_ranges_lie_within_those_of_zenmls_integrations(integration, extra):
    declared = map(Requirement, [*PROJECT["dependencies"], *PROJECT["optional-dependencies"][extra]])
    by_name = {canonicalize_name(each.name): each for each in declared}
    for theirs in map(Requirement, integration.get_requirements()):
        ours = by_name[canonicalize_name(theirs.name)]
        allowed = set(ours.specifier.filter(versions_near(ours, theirs) | {version(ours.name)}))
        assert version(ours.name) in allowed
        assert allowed == set(theirs.specifier.filter(allowed)), f"{ours} allows more than {theirs}"
