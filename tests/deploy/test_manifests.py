"""deploy/ and the image's inputs, checked with no Docker engine and no cluster."""

import re
import subprocess
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bench.stack import (
    COMPOSE_EXPLORER_ADDRESS,
    COMPOSE_REPLICA_ADDRESSES,
    PATH_PREFIX,
    ROOT,
    VENV_BIN,
)
from writeskew.service.serving.server import GRACEFUL_TIMEOUT_SECONDS
from writeskew.service.serving.settings import read_settings

COMPOSE = ROOT / "deploy/compose.yaml"
KUBERNETES = ROOT / "deploy/kubernetes"
ROUTE = KUBERNETES / "route.yaml"


def read_yaml(path):
    return yaml.safe_load(path.read_text())


def assert_tool_succeeds(tool, *arguments):
    process = subprocess.run([VENV_BIN / tool, *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


def test_the_compose_file_is_valid():
    assert_tool_succeeds("check-jsonschema", "--builtin-schema", "vendor.compose-spec", COMPOSE)


def test_compose_replicas_match_the_nginx_upstreams_and_trust_the_gateway():
    services = read_yaml(COMPOSE)["services"]
    del services["explorer"]
    address = {
        name: entry["networks"]["default"]["ipv4_address"] for name, entry in services.items()
    }
    del services["gateway"]
    assert tuple(f"{address[name]}:8000" for name in services) == COMPOSE_REPLICA_ADDRESSES
    for replica in services.values():
        variables = replica["environment"]
        default_environment = {
            name: re.sub(r"\$\{\w+:-\}", "", text) for name, text in variables.items()
        }
        (proxy,) = read_settings(default_environment).trusted_proxies
        assert str(proxy) == f"{address['gateway']}/32"
        assert int(replica["stop_grace_period"].removesuffix("s")) > GRACEFUL_TIMEOUT_SECONDS


def test_the_explorer_runs_only_under_its_profile_where_only_the_gateway_reaches_it():
    compose = read_yaml(COMPOSE)
    services, explorer = compose["services"], compose["services"]["explorer"]
    assert (explorer["profiles"], explorer["build"]["target"]) == (["explore"], "explore")
    assert list(explorer["networks"]) == ["explore"]
    assert compose["networks"]["explore"]["internal"]
    address = {name: entry["networks"].get("explore") for name, entry in services.items()}
    assert [name for name in address if address[name]] == ["gateway", "explorer"]
    assert f"{address['explorer']['ipv4_address']}:8000" == COMPOSE_EXPLORER_ADDRESS
    trusted = explorer["environment"]["WRITESKEW_TRUSTED_PROXIES"]
    assert trusted == address["gateway"]["ipv4_address"]


def test_the_default_image_does_not_explore():
    stages = re.findall(r"^FROM (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert stages[-2:] == ["service AS explore", "service"]


def test_default_command_of_each_image_is_serve():
    commands = re.findall(r"^(ENTRYPOINT|CMD .*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert commands == ["ENTRYPOINT", 'CMD ["serve"]'] * 2


def test_the_kustomization_lists_every_manifest_and_the_built_in_kinds_are_valid():
    resource_paths = [
        KUBERNETES / name for name in read_yaml(KUBERNETES / "kustomization.yaml")["resources"]
    ]
    assert {*resource_paths, KUBERNETES / "kustomization.yaml"} == set(KUBERNETES.iterdir())
    resource_paths.remove(ROUTE)  # The validator knows only the kinds that Kubernetes itself has.
    assert_tool_succeeds("kubernetes-validate", "--strict", *resource_paths)


def test_the_route_strips_its_prefix_names_it_and_reaches_only_the_apis_port():
    route, service = read_yaml(ROUTE), read_yaml(KUBERNETES / "service.yaml")
    assert (route["apiVersion"], route["kind"]) == ("gateway.networking.k8s.io/v1", "HTTPRoute")
    (rule,) = (rule for rule in route["spec"]["rules"] if "backendRefs" in rule)
    rewrite, headers = rule["filters"]
    assert rule["matches"] == [{"path": {"type": "PathPrefix", "value": PATH_PREFIX}}]
    assert rewrite["urlRewrite"]["path"]["replacePrefixMatch"] == "/"
    assert {"name": "X-Forwarded-Prefix", "value": PATH_PREFIX} in headers["requestHeaderModifier"][
        "set"
    ]
    (port,) = service["spec"]["ports"]
    assert rule["backendRefs"] == [{"name": service["metadata"]["name"], "port": port["port"]}]
    assert port["targetPort"] == "http"


def test_a_pod_starts_with_valid_settings_and_has_time_to_stop():
    template = read_yaml(KUBERNETES / "deployment.yaml")["spec"]["template"]
    pod = template["spec"]
    (container,) = pod["containers"]
    settings = read_settings({entry["name"]: entry["value"] for entry in container["env"]})
    assert settings.trusted_proxies
    assert template["metadata"]["annotations"]["prometheus.io/port"] == str(settings.metrics_port)
    assert pod["enableServiceLinks"] is False
    pre_stop_seconds = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["terminationGracePeriodSeconds"] > pre_stop_seconds + GRACEFUL_TIMEOUT_SECONDS


@pytest.mark.parametrize(
    ("name", "table", "key"),
    [
        ("requirements.lock", "project", "dependencies"),
        ("postgres-requirements.lock", "extras", "postgres"),
        ("build-requirements.lock", "build-system", "requires"),
    ],
)
def test_the_image_installs_from_locks_that_cover_the_project_and_name_no_registry(
    name, table, key
):
    lock = (ROOT / name).read_text()
    assert f"--require-hashes -r {name}" in (ROOT / "Dockerfile").read_text()
    pins = dict(re.findall(r"^([\w.-]+)==(\S+).*\\\n +--hash=sha256:", lock, re.MULTILINE))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project["extras"] = project["project"]["optional-dependencies"]
    for requirement in map(Requirement, project[table][key]):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier
    assert "://" not in lock
