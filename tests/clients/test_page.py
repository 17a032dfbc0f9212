"""The read-only page in a real browser.

CRDLITE_PICTURES=FOLDER also saves a picture of each screen.
"""

import base64
import os
import pty
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
import yaml
from browser import TAB, chromium
from reference import HOLD, Api, changed_kubeconfig, definition, path_of

MARKUP = "<img src=x onerror=alert(1)>"
FOREGROUND = "?propagationPolicy=Foreground"
RED = ".box.blocks .name"


def crdlite(kubectl, *arguments):
    command = [os.environ["CRDLITE_BIN"], *map(str, arguments)]
    return subprocess.check_output(command, env=kubectl.environment, text=True).strip()


def picture(page, name):
    if folder := os.environ.get("CRDLITE_PICTURES"):
        Path(folder, f"{name}.png").write_bytes(page.screenshot())


def show(page, resource, name, **more):
    page.go_to(resource=resource, namespace="default", name=name, **more)


def names_on_every_page(page, section):
    """Follows Next to the end."""
    names = []
    while True:
        names.extend(page.until(f"{section} tbody a", lambda shown: shown and shown[0] not in names))
        if "Next" not in page.texts(f"{section} .pager a"):
            return names
        page.follow("Next")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def api(kubectl):
    config = yaml.safe_load(kubectl.kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
    api = Api(int(cluster["server"].rsplit(":", 1)[1]), config["users"][0]["user"]["token"], authority)
    api.config = config
    api.define(definition("Widget"))
    return api


@pytest.fixture
def page(browser, kubectl):
    browser.errors()
    browser.resize(1360, 900)
    browser.open(crdlite(kubectl, "ui"))
    browser.until("#terminating p", lambda texts: texts == ["Nothing is terminating."])
    yield browser
    browser.open("about:blank")


def stuck(api, name, namespace="default"):
    api.make("Widget", namespace, name, finalizers=[HOLD])
    api("DELETE", path_of("Widget", namespace, name))


def test_the_page_follows_a_deletion(kubectl, api, page):
    assert page.evaluate("location.search") == ""
    for kind in "Shop", "Database", "Volume":
        api.define(definition(kind))
    api.define(definition("Replica", **{"lifecycle.crdlite/grace-period-seconds": "3600"}))
    database = api.make("Database", "default", "orders", [api.make("Shop", "default", "books")])
    api.make("Replica", "default", "orders-0", [database])
    api.make("Volume", "default", "orders-data", [database], ["example.com/snapshot"])

    page.follow("Types")
    page.until("#types tr", lambda rows: "Volumeexample.com1" in rows)
    picture(page, "types")
    page.follow("Database")
    page.follow("orders")
    page.until(".box .name", lambda names: sorted(names) == ["books", "orders", "orders-0", "orders-data"])
    assert page.texts(".box.blocks, .box.waits, .link-blocks") == []

    api("DELETE", path_of("Shop", "default", "books") + FOREGROUND)
    page.until(RED, lambda names: sorted(names) == ["orders-0", "orders-data"])
    page.until(".link-blocks", lambda lines: len(lines) == 3)
    page.until("#why .cause", lambda causes: "finalizer example.com/snapshot, added by operator" in causes)
    picture(page, "object")
    assert page.errors() == []
    origins = "performance.getEntriesByType('resource').map((each) => new URL(each.name).origin)"
    assert set(page.evaluate(origins)) == {page.evaluate("location.origin")}

    crdlite(kubectl, "release", "volume/orders-data", "--finalizer", "example.com/snapshot", "--reason", "test")
    kubectl("delete", "replica/orders-0", "--grace-period=0", "--force")
    page.until("#missing", lambda texts: texts and "not found" in texts[0])
    picture(page, "missing")


def test_only_the_descendants_that_block_are_red(api, page):
    owner = api.make("Widget", "default", "owner")
    middle = api.make("Widget", "default", "middle", [owner])
    loose = api.make("Widget", "default", "loose", [owner | {"blockOwnerDeletion": False}])
    for number, parent in enumerate([owner, owner, middle, middle, middle]):
        api.make("Widget", "default", f"blocks-{number}", [parent], [HOLD])
    # The first blocks its own owner, which does not block in turn.
    for number, parent in enumerate([loose, *(each | {"blockOwnerDeletion": False} for each in (owner, middle))]):
        api.make("Widget", "default", f"aside-{number}", [parent], [HOLD])
    api("DELETE", path_of("Widget", "default", "owner") + FOREGROUND)
    show(page, "widgets", "owner")
    page.until(".box .state", lambda states: sum(HOLD in state for state in states) == 8)
    assert sorted(page.texts(RED)) == [f"blocks-{number}" for number in range(5)]
    assert sorted(page.texts(".box.waits .name")) == ["middle", "owner"]
    page.evaluate("document.querySelector('#relatives').scrollIntoView()")
    picture(page, "blockers")


def test_there_is_a_way_to_every_blocker_and_every_terminating_object(api, page):
    owner = api.make("Widget", "default", "owner")
    for number in range(16):
        api.make("Widget", "default", f"part-{number}", [owner], [HOLD])
    api("DELETE", path_of("Widget", "default", "owner") + FOREGROUND)
    show(page, "widgets", "owner")
    page.until("#blockers tbody a", lambda names: len(set(names)) == 16)
    for number in range(113):
        stuck(api, f"more-{number}")
    page.follow("Stuck")
    page.until("#root-causes a", lambda texts: texts and texts[0].startswith("129 widgets.example.com"))
    picture(page, "stuck")
    assert len(set(names_on_every_page(page, "#terminating"))) == 130
    page.follow("Previous")
    page.until(".pager span", lambda texts: texts == ["Page 2"])
    page.type("#terminating input[name=contains]", "more-11")
    page.until("#terminating tbody a", lambda names: len(names) == 4)


def test_an_object_shows_its_content_history_and_preview(api, page):
    owner = api.make("Widget", "default", "gear", finalizers=[HOLD], spec={"size": 3})
    api("PATCH", path_of("Widget", "default", "gear"), {"spec": {"size": 4}})
    api.make("Secret", "default", "key", [owner], stringData={"password": "sesame"})
    show(page, "widgets", "gear")
    page.until(".yaml", lambda texts: texts and "size: 4" in texts[0])
    assert page.texts(".finalizer") == [HOLD]
    picture(page, "content")
    page.follow("History")
    page.until(".version tbody tr", lambda rows: "spec.size34" in rows)
    picture(page, "history")
    page.follow("Preview deletion")
    page.until("#preview td:first-child", lambda outcomes: outcomes == ["Left terminating", "Removed"])
    picture(page, "preview")
    page.follow("orphan")
    page.until("#preview td:first-child", lambda outcomes: "Orphaned" in outcomes)
    assert "deletionTimestamp" not in api("GET", path_of("Widget", "default", "gear"))["metadata"]
    for tab in "overview", "history":
        show(page, "secrets", "key", tab=tab)
        [text] = page.until("main", lambda texts: "(hidden)" in texts[0])
        assert "sesame" not in text and "c2VzYW1l" not in text


def test_the_trash_shows_a_deletion_and_the_command_that_undoes_it(kubectl, api, page):
    api.make("ConfigMap", "default", "settings", [api.make("Widget", "default", "gear")])
    api("DELETE", path_of("Widget", "default", "gear"))
    api.until_gone(path_of("ConfigMap", "default", "settings"))
    page.follow("Trash")
    page.until("#trash tbody tr", lambda rows: rows and rows[0].endswith("admin2 objects"))
    picture(page, "trash")
    page.follow("widgets.example.com/gear")
    page.until("#trashed tbody a", lambda names: sorted(names) == ["configmaps/settings", "widgets.example.com/gear"])
    picture(page, "trashed")
    crdlite(kubectl, *shlex.split(page.texts(".command pre")[0])[1:])
    assert api.exists(path_of("ConfigMap", "default", "settings"))


def test_a_part_of_a_name_is_found_in_any_namespace(api, page):
    api.make("ConfigMap", api.namespace("far"), "the-needle-here")
    for number in range(60):
        api.make("Widget", "default", f"hay-{number}")
    page.type("#find input", "NEEDLE\n")
    page.until("#objects tbody tr", lambda rows: rows == ["the-needle-herefarconfigmaps"])
    picture(page, "search")
    page.go_to(resource="widgets")
    page.until("#objects h2", lambda texts: texts == ["widgets"])
    assert len(set(names_on_every_page(page, "#objects"))) == 60
    page.type("#objects input[name=contains]", "y-59")
    page.until("#objects tbody a", lambda names: names == ["hay-59"])


def test_focus_a_click_and_a_selection_outlive_refreshes(api, page):
    stuck(api, "first")
    stuck(api, "second")
    page.until("#terminating tbody a", lambda names: len(names) == 2)
    page.type("#terminating tbody a", TAB)
    page.evaluate("getSelection().selectAllChildren(document.querySelector('#terminating tbody tr'))")
    state = "[document.activeElement.textContent, getSelection().toString()]"
    before = page.evaluate(state)
    assert before[0].startswith("widgets.example.com/") and HOLD in before[1]
    target = page.find("#terminating tbody tr + tr a")
    ages = page.texts("#terminating [data-column=For]")
    stuck(api, "third")
    page.until("#terminating [data-column=For]", lambda now: len(now) == 3 and now[:2] != ages)
    assert page.evaluate(state) == before
    page.click(target)
    page.until("#title", lambda titles: titles and before[0].endswith(titles[0]))


def test_trouble_is_marked_and_says_what_to_do(serve, browser):
    def until_trouble(text):
        browser.until("#trouble", lambda texts: text in texts[0] and "What you see is from" in texts[0])
        assert browser.texts(".stale #status") == ["Not live"]

    with serve() as kubectl:
        link = crdlite(kubectl, "ui")
        browser.open(link[:-8])
        browser.until("body", lambda texts: "This link has expired" in texts[0] and "crdlite ui" in texts[0])
        picture(browser, "expired")
        browser.open(link)
        browser.until("#status", lambda texts: texts == ["Live, read-only"])
        kubectl.server.send_signal(signal.SIGSTOP)
        try:
            until_trouble("The server has not answered")
            picture(browser, "hung")
        finally:
            kubectl.server.send_signal(signal.SIGCONT)
        browser.until("#status", lambda texts: texts == ["Live, read-only"])
        crdlite(kubectl, "rotate-token")
        until_trouble("Signed out. Run crdlite ui")
    until_trouble("If it has moved to another port, run crdlite ui")
    picture(browser, "gone")
    browser.open("about:blank")


def test_a_user_of_one_namespace_sees_its_stuck_objects(kubectl, api, page, tmp_path):
    for number in range(120):
        stuck(api, f"covert-{number}")
    stuck(api, "mine", api.namespace("team"))
    api.grant("ann", "team", [{"apiGroups": ["*"], "resources": ["widgets"], "verbs": ["get", "list"]}])
    api.grant("ann", "", [{"nonResourceURLs": ["/crdlite/*"], "verbs": ["get", "post"]}])
    ann = changed_kubeconfig(api.config, tmp_path / "ann", user={"as": "ann"})
    page.open(crdlite(kubectl, "ui", "--kubeconfig", ann))
    page.until("#terminating tbody a", lambda names: names == ["widgets.example.com/mine"])
    assert "covert" not in page.texts("main")[0]
    page.follow("Types")
    page.until("#types tbody tr", lambda rows: rows == ["Widgetexample.com11"])


def test_a_pasted_remedy_reaches_this_server_and_asks_for_the_reason(serve, kubectl, api, page):
    api.define(definition("Slow", **{"lifecycle.crdlite/grace-period-seconds": "3600"}))
    api.make("Slow", "default", "a", finalizers=[HOLD])
    api("DELETE", path_of("Slow", "default", "a"))
    show(page, "slows", "a")
    commands = page.until(".command pre", lambda texts: len(texts) == 2)
    assert all(command.endswith(f"--server {page.evaluate('location.origin')}") for command in commands)
    page.click(page.find(".command button"))
    assert page.clipboard() == commands[0]

    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"the operator is retired\n")
    with serve() as other:
        programs = Path(os.environ["CRDLITE_BIN"]).resolve().parent
        environment = other.environment | {"PATH": f"{programs}:{os.environ['PATH']}"}
        for command in commands:
            subprocess.run(["sh", "-c", command], env=environment, stdin=terminal, check=True, timeout=120)
    os.close(keyboard)
    os.close(terminal)
    assert not api.exists(path_of("Slow", "default", "a"))
    assert "the operator is retired" in crdlite(kubectl, "release", "--log")


def test_a_narrow_window_with_long_names_is_legible(api, page):
    owner = api.make("Widget", "default", "owner")
    names = [f"payments-production-europe-west-primary-database-replica-{number}" for number in range(10)]
    for name in names:
        api.make("Widget", "default", name, [owner], [HOLD])
    api("DELETE", path_of("Widget", "default", "owner") + FOREGROUND)
    page.resize(390, 800)
    page.until("#terminating tbody a", lambda shown: len(shown) == 11)
    picture(page, "narrow-stuck")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    show(page, "widgets", "owner")
    page.until(RED, lambda shown: sorted(shown) == names)
    page.evaluate("document.querySelector('#relatives').scrollIntoView()")
    picture(page, "narrow-object")
    edges = "[...document.querySelectorAll(arguments[0])].map((each) => each.getBoundingClientRect())"
    assert all(edge["right"] <= 390 for edge in page.evaluate(edges, "main *"))
    assert all(0 <= edge["top"] < 200 for edge in page.evaluate(edges, "header a, header input"))
    sizes = "[...document.querySelectorAll('body *')].map((each) => parseFloat(getComputedStyle(each).fontSize))"
    assert min(page.evaluate(sizes)) >= 13


def test_names_and_messages_stay_text(kubectl, page):
    metadata = {"name": MARKUP, "finalizers": [HOLD]}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": metadata}
    kubectl("create", "-f", "-", "--field-manager", f"{MARKUP}!", stdin=role)
    kubectl("delete", "role", MARKUP, "--wait=false")
    page.follow(f"roles.rbac.authorization.k8s.io/{MARKUP}")
    page.until("#why .cause", lambda causes: causes == [f"finalizer {HOLD}, added by {MARKUP}!"])
    assert page.texts("#title") == [MARKUP]
    assert f"'roles.rbac.authorization.k8s.io/{MARKUP}'" in page.texts(".command pre")[0]
    assert (page.texts("img"), page.errors()) == ([], [])


def test_the_same_page_is_served_for_another_cluster(reference, browser):
    space = reference.namespace("shown")
    owner = reference.make("ConfigMap", space, "owner")
    reference.make("Secret", space, "key", [owner], [HOLD], stringData={"password": "sesame"})
    reference.wait_for_collector("ConfigMap", "Secret")
    reference("DELETE", path_of("ConfigMap", space, "owner") + FOREGROUND)
    reference.until_terminating(path_of("Secret", space, "key"))
    with subprocess.Popen(["crdlite", "ui"], env=reference.environment, stdout=subprocess.PIPE, text=True) as ui:
        try:
            link = ui.stdout.readline().strip()
            browser.resize(1360, 900)
            browser.open(link.replace("/ui/", "0/v1/types"))
            browser.until("h1", lambda texts: texts == ["This link has expired"])
            browser.open(f"{link}#namespace={space}")
            browser.follow("configmaps/owner")
            browser.until(RED, lambda names: names == ["key"])
            assert browser.texts("#status")[0].startswith(reference.server)
            picture(browser, "cluster")
            browser.follow("secrets/key")
            [content] = browser.until(".yaml", lambda texts: texts and "(hidden)" in texts[0])
            assert "c2VzYW1l" not in content
            [remedy] = browser.texts(".command pre")
            assert remedy.endswith(f"--kubeconfig {reference.kubeconfig} --server {reference.server}")
            browser.follow("Preview deletion")
            browser.until("#preview tbody a", lambda names: "key" in names)
            browser.follow("Types")
            browser.follow("Secret")
            browser.until("#objects tbody a", lambda names: "key" in names)
        finally:
            browser.open("about:blank")
            ui.terminate()
    assert ui.returncode == 0
