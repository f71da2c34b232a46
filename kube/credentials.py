"""Finds the cluster and our identity in it, from a kubeconfig or the pod's service account."""

import os
import ssl
from pathlib import Path

from kubernetes import client, config
from kubernetes.client.rest import should_bypass_proxies

from kube import kubeconfig
from models.document import InputError


class Credentials:
    def __init__(self, context: str | None = None) -> None:
        self._context = context
        self.context_name = ""
        """Empty inside a pod, which has no kubeconfig."""
        self.reload()

    def reload(self) -> None:
        """Reads everything anew, so that a rotated token file or client certificate is picked up."""
        settings, impersonation = client.Configuration(), []
        path = os.environ.get("KUBECONFIG") or str(Path("~/.kube/config").expanduser())
        try:
            if any(Path(each).is_file() for each in path.split(os.pathsep)):
                impersonation = kubeconfig.load(path, self._context, settings)
                self.context_name = self._context or kubeconfig.current_context(path)
            elif "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
                config.load_incluster_config(settings)
            else:
                raise InputError(f"no cluster: {path} does not exist; set KUBECONFIG")
            self.tls = _tls(settings)
        except InputError:
            raise
        except Exception as error:
            # The loader lets YAML, type and key errors through as well as its own.
            cause = str(error).partition("\n")[0]
            raise InputError(f"no cluster: cannot use {path}: {cause}") from None
        self._settings = settings
        self.server: str = settings.host.rstrip("/")
        self.server_name: str | None = settings.tls_server_name
        self.proxy = _proxy(settings)
        self.impersonation = impersonation

    def authorization(self) -> str | None:
        """May run an exec plugin, so call it off the event loop."""
        token: str | None = self._settings.get_api_key_with_prefix("BearerToken", alias="authorization")
        return token.strip() if token else None


def _proxy(settings: client.Configuration) -> str | None:
    proxy: str | None = settings.proxy
    # kubectl reads "*.example.org" as ".example.org".
    exempt = (settings.no_proxy or "").replace("*.", ".")
    if not proxy or (exempt and should_bypass_proxies(settings.host, exempt)):
        return None
    scheme, _, address = proxy.rpartition("://")
    if scheme.lower() not in ("", "http", "https"):
        raise InputError(
            f"no cluster: {scheme[:20]} proxies are not supported; change the kubeconfig's proxy-url or "
            "HTTPS_PROXY, or list the API server in NO_PROXY"
        )
    return f"{scheme or 'http'}://{address}"


def _tls(settings: client.Configuration) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # Python 3.13 turned this on; the CAs of older clusters fail it, though kubectl accepts them.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not settings.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    if settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file)
    return tls
