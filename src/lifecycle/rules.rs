//! Whose rules of deletion a graph follows.

/// `docs/compatibility.md` lists the differences. Each is decided where its rule is, by asking the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rules {
    Crdlite,
    /// Those of kube-apiserver and kube-controller-manager.
    Kubernetes,
}
