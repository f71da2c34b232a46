"""Talks to a lab's simulator process."""

import http.client
import json

from lab.directory import Description
from lab.errors import LabError


class SimulatorRemote:
    def __init__(self, description: Description) -> None:
        self._port = description.ports.simulator
        self._headers = {"Authorization": f"Bearer {description.lab_token}"}

    def is_serving(self) -> bool:
        try:
            return self._call("ping")
        except LabError:
            return False

    def is_settled(self) -> bool:
        return self._call("settled")

    def catch_up(self) -> None:
        """Returns once the hosts and the referee's record have seen every change made so far."""
        self._call("catch-up")

    def restart_record(self) -> None:
        """Has the referee's record begin again from the present state."""
        self._call("restart-record")

    def _call(self, action: str) -> bool:
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=120)
        try:
            connection.request("POST", f"/{action}", headers=self._headers)
            response = connection.getresponse()
            if response.status != 200:
                raise LabError(f"the lab's simulator failed at {action}: {response.status}")
            return bool(json.loads(response.read()))
        except (OSError, http.client.HTTPException) as error:
            raise LabError(f"the lab's simulator does not answer: {error}") from error
        finally:
            connection.close()
