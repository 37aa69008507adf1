"""The served models by name, and their replacement while they serve."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from juece.errors import NotFoundError, PermissionDeniedError
from juece.values import quote
from juece_server.engines.loading import Setup, check_unchanged
from juece_server.model.errors import LoadError, load_errors
from juece_server.service import finding
from juece_server.service.config import UNNAMED, Config
from juece_server.service.deployment import Deployment
from juece_server.service.finding import Found, Sharing
from juece_server.service.teams import Team
from juece_server.threads import in_daemon_thread
from juece_server.workers.memory import check_memory
from juece_server.workers.placement import Placement, Settings
from juece_server.workers.pool import Pool
from juece_server.workers.source import Source
from juece_server.workers.supervisor import LOAD_SECONDS
from juece_server.workers.worker import Manifest

log = logging.getLogger(__name__)


class Models:
    def __init__(self, settings: Settings, place: Placement, on_change: Callable[[], None]) -> None:
        self._settings, self._place, self._on_change = settings, place, on_change
        self._served: dict[str, Deployment] = {}  # by their names in the config
        self._default = UNNAMED
        self.aliases: tuple[str, ...] = ()
        self.pool = Pool((), 0, None, on_change)

    async def start(self, config: Config) -> None:
        """Raises LoadError unless every model loads. If it fails, stop the pool."""
        found = {}
        for name, source in config.models.items():
            with _naming(name):
                found[name] = await self._find(name, source, config)
        sharing = Sharing(found.values())
        setups = [sharing.setup(model) for model in found.values()]
        self._placed = placed = await asyncio.wrap_future(
            in_daemon_thread(self._place, setups, self._settings)
        )
        self._check_memory(setups)
        self.pool = Pool(
            placed.workers, placed.division.cache_bytes, self._settings.step_timeout, self._on_change
        )
        for name, model in found.items():
            with _naming(name):
                self._served[name] = await self._load(name, model, sharing)
        self._default, self.aliases = config.default, config.aliases

    async def update(self, config: Config, names: Collection[str]) -> bool:
        """Load those of these models that have changed, each beside its old version. False if any failed."""
        found = {name: one.found for name, one in self._served.items() if name in config.models}
        failed: list[str] = []
        for name in names:
            with self._surviving(name, failed):
                found[name] = await asyncio.wait_for(
                    self._find(name, config.models[name], config), LOAD_SECONDS
                )
        sharing = Sharing(found.values(), self.pool.descriptions)
        wanted = {sharing.setup(model).key for model in found.values()}  # an old version may get a new name
        for name, model in found.items():
            if not (old := self._served.get(name)) or old.found.version != model.version:
                with self._surviving(name, failed):
                    self._check_memory([sharing.setup(model)])
                    new = self._served[name] = await self._load(name, model, sharing)
                    log.info("reloaded", extra={"model": new.info.model, "fingerprint": new.info.fingerprint})
                    await self._retire([old] if old else [], wanted)
        self._default = config.default if config.default in self._served else self._default
        self.aliases = config.aliases
        return not failed

    async def remove_others(self, config: Config) -> None:
        """The default stays until another has taken its place."""
        gone = [
            self._served.pop(name)
            for name in list(self._served)
            if name not in {*config.models, self._default}
        ]
        await self._retire(gone)
        for old in gone:
            log.info("removed", extra={"model": old.info.model})

    def not_replaced_by(self, config: Config) -> list[str]:
        """The served names to which it gives no other source."""
        return [
            one.info.model
            for name, one in self._served.items()
            if config.models.get(name) in (None, one.found.source)
        ]

    @property
    def default(self) -> Deployment:
        return self._served[self._default]

    @property
    def have_names(self) -> bool:
        return list(self._served) != [UNNAMED]

    @property
    def are_down(self) -> bool:
        return not any(self.pool.holding(one.key) for one in self._served.values())

    def outdated(self) -> list[str]:
        """Those that a worker lacks, and cannot load again because their files have changed."""
        short = {
            name: one
            for name, one in self._served.items()
            if len(self.pool.holding(one.key)) < len(self.pool)
        }
        return [name for name, one in short.items() if one.checkpoint.stamp() != one.found.setup.stamp]

    def open_to(self, team: Team) -> list[Deployment]:
        """The default first."""
        ordered = dict.fromkeys([self.default, *self._served.values()])
        return [one for one in ordered if team.may_call(one.info.model)]

    def find(self, name: str, team: Team) -> Deployment:
        if not name or name in self.aliases:
            found: Deployment | None = self.default
        elif not (found := self._served.get(name)) and (unnamed := self._served.get(UNNAMED)):
            found = unnamed if unnamed.info.model == name else None
        if found and team.may_call(found.info.model):
            return found
        listed = ", ".join(one.info.model for one in self.open_to(team)) or "none"
        if found:
            asked = quote(name) if name else "the default model"
            raise PermissionDeniedError(f"this key may not call {asked}; its models are: {listed}")
        raise NotFoundError(f"there is no model {quote(name)}; the models are: {listed}")

    async def _find(self, name: str, source: Source, config: Config) -> Found:
        old = self._served.get(name)
        in_place = old.checkpoint if old and old.found.source == source else None
        found = await asyncio.wrap_future(in_daemon_thread(finding.find, source, in_place))
        if name == UNNAMED and (own := found.setup.checkpoint.name) in config.models:
            raise LoadError(f"{own} is the name of MODEL, and cannot also name another")
        return found

    def _check_memory(self, setups: list[Setup]) -> None:
        each, loaded = self._placed.division, self.pool.descriptions
        if self._placed.local and (new := [setup for setup in setups if setup.key not in loaded]):
            bases = {described.base for described in loaded.values()}
            check_memory(new, each.cache_bytes, each.on_gpu, bases, len(self._placed.workers))

    async def _load(self, name: str, model: Found, sharing: Sharing) -> Deployment:
        setup = sharing.placed(model, self._placed.division)
        manifest = Manifest(model.source, setup, in_daemon_thread(setup.checkpoint.digest))
        with load_errors(model.source.model):
            described = await self.pool.load(manifest)
            await asyncio.wrap_future(manifest.digest)
            check_unchanged(setup)  # or the digest might not be of what the workers hold
            return Deployment(name, model, manifest, self.pool, described)

    async def _retire(self, gone: list[Deployment], wanted: Collection[str] = ()) -> None:
        """Once their calls have ended, unload all that is neither served nor wanted."""
        for one in self._served.values():
            self.pool.restore_from(one.manifest)
        self._on_change()
        for old in gone:
            await old.idle()
        for key in self.pool.descriptions.keys() - {*wanted, *(one.key for one in self._served.values())}:
            await self.pool.unload(key)

    @contextmanager
    def _surviving(self, name: str, failed: list[str]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            failed.append(name)
            old = self._served.get(name)
            cause = str(error) if isinstance(error, LoadError) else repr(error)
            message = "the reload failed; keeping the old model" if old else "a new model failed to load"
            log.error(message, extra={"model": old.info.model if old else name, "cause": cause})


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except LoadError as error:
        raise LoadError(f"the model {name}: {error}") if name else error from error.__cause__
