"""`--ray local` closes each way in which Ray would ask another machine. A new release may have more."""

import re
from pathlib import Path

import ray

PACKAGE = Path(ray.__file__).parent
STARTED = ("_private", "_common", "dashboard")  # the code of a node's processes


def files_with(pattern):
    paths = (path for folder in STARTED for path in (PACKAGE / folder).rglob("*.py"))
    found = {str(path.relative_to(PACKAGE)) for path in paths if re.search(pattern, path.read_text("utf-8"))}
    return {name for name in found if "test" not in name}


def test_only_the_dashboard_and_a_tpu_lead_to_a_metadata_service():
    naming = files_with(r"169\.254\.|metadata\.google|usage-stats\.ray\.io")
    assert naming == {"_common/usage/usage_lib.py", "_private/accelerators/tpu.py"}
    asking = files_with(
        r"\.(get_cluster_config_to_report|get_cloud_from_metadata_requests|report_usage_data)\("
    )
    assert asking == {"dashboard/modules/usage_stats/usage_stats_head.py"}


def test_only_one_place_looks_for_a_route_to_a_public_address():
    # The second makes certificates for Ray's own tests.
    assert files_with(r"node_ip_address_from_perspective\(") == {
        "_private/services.py",
        "_common/tls_utils.py",
    }
