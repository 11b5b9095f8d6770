"""The node's GPUs: how a job is shown its own, and how busy they are."""

from jobtrail.events.nodes import Gpu


class Gpus:
    def __init__(self, offered: tuple[Gpu, ...]) -> None:
        self._offered = offered

    def variables(self, given: tuple[str, ...]) -> dict[str, str | None]:
        return {"CUDA_VISIBLE_DEVICES": ",".join(given)} if self._offered else {}

    def hidden_devices(self, given: tuple[str, ...]) -> list[tuple[int, int]]:
        return []

    def container_flags(self, given: tuple[str, ...]) -> list[str]:
        return ["--nv"] if given else []

    def measure(self) -> None:
        """Blocks while it asks the cards."""

    def use(self, given: tuple[str, ...]) -> tuple[int | None, int | None]:
        """Their busy percent in sum, and their memory in MiB."""
        return None, None
