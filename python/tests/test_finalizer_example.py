from kubernetes import client, config

GEAR = ("example.com", "v1", "default", "widgets", "gear")


def test_a_finalizer_holds_its_object(crdlite):
    crdlite.apply("examples/widgets")
    api = client.CustomObjectsApi(config.new_client_from_config(crdlite.kubeconfig))

    api.delete_namespaced_custom_object(*GEAR)
    crdlite.settle()
    assert api.get_namespaced_custom_object(*GEAR)["metadata"]["deletionTimestamp"]

    # Your operator does this part.
    api.patch_namespaced_custom_object(*GEAR, {"metadata": {"finalizers": None}})
    crdlite.wait_deleted("widgets/gear")
