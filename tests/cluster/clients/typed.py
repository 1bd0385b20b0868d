"""The official Python client's typed API. The registry has an agent's Node `db-01`, and `bare`."""

import json

from kubernetes import client, config, watch

config.load_kube_config()
core = client.CoreV1Api()

assert "hostlet" in client.VersionApi().get_code().git_version
assert client.CoreApi().get_api_versions().versions == ["v1"]
assert "coordination.k8s.io" in [group.name for group in client.ApisApi().get_api_versions().groups]
assert client.CoordinationApi().get_api_group().name == "coordination.k8s.io"
assert "nodes" in [resource.name for resource in core.get_api_resources().resources]

nodes = core.list_node()
assert [node.metadata.name for node in nodes.items] == ["bare", "db-01"]
assert nodes.items[1].status.node_info.operating_system == "linux"
page = core.list_node(limit=1)
assert core.list_node(limit=1, _continue=page.metadata._continue).items[0].metadata.name == "db-01"

patched = core.patch_node("bare", {"metadata": {"labels": {"from": "python"}}})
assert patched.metadata.labels == {"from": "python"}
patched.spec.unschedulable = True
assert core.replace_node("bare", patched).spec.unschedulable
events = watch.Watch().stream(
    core.list_node,
    resource_version=nodes.metadata.resource_version,
    label_selector="from=python",
    timeout_seconds=1,
)
assert [event["type"] for event in events] == ["ADDED", "MODIFIED"]

summary = core.connect_get_node_proxy_with_path("db-01", "stats/summary", _preload_content=False)
assert json.loads(summary.data)["node"]["nodeName"] == "db-01"

assert client.CoordinationV1Api().read_namespaced_lease("db-01", "kube-node-lease").spec.renew_time
assert core.list_event_for_all_namespaces().items[0].involved_object.kind == "Node"
assert client.CertificatesV1Api().list_certificate_signing_request().items[0].spec.signer_name
assert core.list_pod_for_all_namespaces().items == []

attributes = client.V1ResourceAttributes(verb="delete", resource="nodes")
spec = client.V1SelfSubjectAccessReviewSpec(resource_attributes=attributes)
review = client.V1SelfSubjectAccessReview(spec=spec)
assert client.AuthorizationV1Api().create_self_subject_access_review(review).status.allowed

core.delete_node("bare")
assert len(core.list_node().items) == 1
