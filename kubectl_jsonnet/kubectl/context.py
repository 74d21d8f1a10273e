"""Finds kubectl, and asks it which context and namespace are in force."""

import os
import shutil
import subprocess
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from kubectl_jsonnet.model.errors import Error

_ACCOUNT_NAMESPACE = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
_DEADLINE = 20


class Target(NamedTuple):
    """The cluster to talk to. `flags` pin the context, so that a later `use-context` never redirects us."""

    flags: tuple[str, ...]
    context: str
    namespace: str


def kubectl_path() -> str:
    path = shutil.which(os.environ.get("KUBECTL_PATH") or "kubectl")
    if path is None:
        raise Error("kubectl is not on PATH; install it (https://kubernetes.io/docs/tasks/tools/), or add it to PATH")
    return os.path.abspath(path)


class TargetQuery:
    """Starts the question at once, so that it is answered while the caller is still importing.

    This is the one kubectl call that `sh` does not run: importing `sh` would take longer than a whole `render`.
    """

    def __init__(self, kubeconfig: str | None, context: str | None, namespace: str | None) -> None:
        self._flags = (f"--kubeconfig={kubeconfig}",) if kubeconfig else ()
        self._namespace = namespace
        self._explicit = bool(kubeconfig or context)
        arguments = ["config", "view", "--minify", *self._flags, *([f"--context={context}"] if context else [])]
        arguments += ['--output=jsonpath={.current-context}{"\\n"}{.contexts[0].context.namespace}']
        self._process: subprocess.Popen[str] | None = None
        # Without kubectl, only `target` fails, since `render` can do without an answer.
        with suppress(Error, OSError):
            self._process = subprocess.Popen(
                [kubectl_path(), *arguments], stdin=DEVNULL, stdout=PIPE, stderr=PIPE, text=True
            )

    def target(self) -> Target:
        if self._process is None:
            raise Error(f"{kubectl_path()} cannot be run; install kubectl again")
        try:
            answer, complaint = self._process.communicate(timeout=_DEADLINE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            raise Error(f"`kubectl config view` gave no answer in {_DEADLINE} s; check that kubectl works") from None
        if self._process.returncode == 0:
            context, _, namespace = answer.partition("\n")
            return Target((*self._flags, f"--context={context}"), context, self._namespace or namespace or "default")
        if not self._explicit and os.environ.get("KUBERNETES_SERVICE_HOST") and os.path.exists(_ACCOUNT_NAMESPACE):
            with open(_ACCOUNT_NAMESPACE) as file:
                namespace = self._namespace or os.environ.get("POD_NAMESPACE") or file.read().strip()
            # No flag may be passed here: most would turn off kubectl's in-cluster configuration.
            return Target((), "in-cluster", namespace)
        cause = complaint.strip().removeprefix("error: ")
        raise Error(
            f"kubectl has no cluster to talk to ({cause}); pass --kubeconfig or --context, "
            "or try `kubectl jsonnet sandbox`"
        )
