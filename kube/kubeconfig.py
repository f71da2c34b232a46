"""The parts of a kubeconfig that the client library would drop in silence: each is honoured or refused."""

from typing import Any
from urllib.parse import quote

from kubernetes import client
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from models.document import InputError


class _Loader(KubeConfigLoader):  # type: ignore[misc]
    """Left to itself, the library goes on as `system:anonymous`, or as the user of a client certificate."""

    @property
    def user(self) -> dict[str, Any]:
        return dict(self._user.value) if self._user else {}

    @property
    def names_a_proxy(self) -> bool:
        return bool(self._cluster.safe_get("proxy-url"))

    def _load_authentication(self) -> None:
        if (name := self.current_context["context"].get("user")) and self._user is None:
            raise InputError(f"the kubeconfig's context names the user {name!r}, which it does not define")
        super()._load_authentication()

    def _load_auth_provider_token(self) -> bool:
        if super()._load_auth_provider_token():
            return True
        if (provider := self.user.get("auth-provider")) and not self.user.keys() & {
            "token",
            "tokenFile",
            "exec",
        }:
            raise InputError(
                f"the kubeconfig's auth-provider {provider.get('name')!r} gave no token; use an exec plugin"
            )
        return False

    def _load_from_exec_plugin(self) -> bool:
        if (plugin := self.user.get("exec")) and not super()._load_from_exec_plugin():
            raise InputError(f"the kubeconfig's exec plugin {plugin.get('command')!r} gave no credentials")
        return bool(plugin)


def current_context(path: str) -> str:
    return str(KubeConfigMerger(path).config["current-context"])


def load(path: str, context: str | None, settings: client.Configuration) -> list[tuple[str, str]]:
    """Fills in `settings`, and returns the headers that impersonate whom the kubeconfig names."""
    loader = _Loader(KubeConfigMerger(path).config, context, config_base_path=None)
    loader.load_and_set(settings)
    if loader.names_a_proxy:
        # As with kubectl, NO_PROXY is only about the proxies of the environment.
        settings.no_proxy = None
    user = loader.user
    if isinstance(user.get("as-groups"), str):
        raise InputError("the kubeconfig's as-groups must be a list")
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, str(value)) for name, value in headers if value]
