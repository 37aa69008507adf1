from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Value(_message.Message):
    __slots__ = ("text", "json")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    text: str
    json: str
    def __init__(self, text: _Optional[str] = ..., json: _Optional[str] = ...) -> None: ...

class Question(_message.Message):
    __slots__ = ("name", "instructions", "noul", "choice", "score", "tags")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    NOUL_FIELD_NUMBER: _ClassVar[int]
    CHOICE_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    name: str
    instructions: Value
    noul: Noul
    choice: Choice
    score: Score
    tags: Tags
    def __init__(self, name: _Optional[str] = ..., instructions: _Optional[_Union[Value, _Mapping]] = ..., noul: _Optional[_Union[Noul, _Mapping]] = ..., choice: _Optional[_Union[Choice, _Mapping]] = ..., score: _Optional[_Union[Score, _Mapping]] = ..., tags: _Optional[_Union[Tags, _Mapping]] = ...) -> None: ...

class Noul(_message.Message):
    __slots__ = ("false_description", "true_description")
    FALSE_DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    TRUE_DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    false_description: Value
    true_description: Value
    def __init__(self, false_description: _Optional[_Union[Value, _Mapping]] = ..., true_description: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...

class Choice(_message.Message):
    __slots__ = ("options",)
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    options: _containers.RepeatedCompositeFieldContainer[Option]
    def __init__(self, options: _Optional[_Iterable[_Union[Option, _Mapping]]] = ...) -> None: ...

class Tags(_message.Message):
    __slots__ = ("options", "thresholds")
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    THRESHOLDS_FIELD_NUMBER: _ClassVar[int]
    options: _containers.RepeatedCompositeFieldContainer[Option]
    thresholds: _containers.RepeatedCompositeFieldContainer[Probability]
    def __init__(self, options: _Optional[_Iterable[_Union[Option, _Mapping]]] = ..., thresholds: _Optional[_Iterable[_Union[Probability, _Mapping]]] = ...) -> None: ...

class Option(_message.Message):
    __slots__ = ("key", "description")
    KEY_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    key: str
    description: Value
    def __init__(self, key: _Optional[str] = ..., description: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...

class Score(_message.Message):
    __slots__ = ("levels", "valued_levels")
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    VALUED_LEVELS_FIELD_NUMBER: _ClassVar[int]
    levels: _containers.RepeatedCompositeFieldContainer[Value]
    valued_levels: _containers.RepeatedCompositeFieldContainer[Level]
    def __init__(self, levels: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., valued_levels: _Optional[_Iterable[_Union[Level, _Mapping]]] = ...) -> None: ...

class Level(_message.Message):
    __slots__ = ("value", "description")
    VALUE_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    value: float
    description: Value
    def __init__(self, value: _Optional[float] = ..., description: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("name", "probabilities", "confidence", "noul", "choice", "score", "tags", "legend", "tournament", "windows", "learnt")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    NOUL_FIELD_NUMBER: _ClassVar[int]
    CHOICE_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    LEGEND_FIELD_NUMBER: _ClassVar[int]
    TOURNAMENT_FIELD_NUMBER: _ClassVar[int]
    WINDOWS_FIELD_NUMBER: _ClassVar[int]
    LEARNT_FIELD_NUMBER: _ClassVar[int]
    name: str
    probabilities: _containers.RepeatedCompositeFieldContainer[Probability]
    confidence: float
    noul: float
    choice: str
    score: float
    tags: GivenTags
    legend: _containers.RepeatedScalarFieldContainer[str]
    tournament: bool
    windows: int
    learnt: bool
    def __init__(self, name: _Optional[str] = ..., probabilities: _Optional[_Iterable[_Union[Probability, _Mapping]]] = ..., confidence: _Optional[float] = ..., noul: _Optional[float] = ..., choice: _Optional[str] = ..., score: _Optional[float] = ..., tags: _Optional[_Union[GivenTags, _Mapping]] = ..., legend: _Optional[_Iterable[str]] = ..., tournament: bool = ..., windows: _Optional[int] = ..., learnt: bool = ...) -> None: ...

class GivenTags(_message.Message):
    __slots__ = ("keys", "thresholds")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    THRESHOLDS_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    thresholds: _containers.RepeatedCompositeFieldContainer[Probability]
    def __init__(self, keys: _Optional[_Iterable[str]] = ..., thresholds: _Optional[_Iterable[_Union[Probability, _Mapping]]] = ...) -> None: ...

class Probability(_message.Message):
    __slots__ = ("key", "probability")
    KEY_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    key: str
    probability: float
    def __init__(self, key: _Optional[str] = ..., probability: _Optional[float] = ...) -> None: ...

class EntityType(_message.Message):
    __slots__ = ("name", "description")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ...) -> None: ...

class Entity(_message.Message):
    __slots__ = ("text", "label", "start", "end", "score")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    text: str
    label: str
    start: int
    end: int
    score: float
    def __init__(self, text: _Optional[str] = ..., label: _Optional[str] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., score: _Optional[float] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("input_tokens", "computed_tokens")
    INPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    COMPUTED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    input_tokens: int
    computed_tokens: int
    def __init__(self, input_tokens: _Optional[int] = ..., computed_tokens: _Optional[int] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "fingerprint", "requested")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    REQUESTED_FIELD_NUMBER: _ClassVar[int]
    name: str
    fingerprint: str
    requested: str
    def __init__(self, name: _Optional[str] = ..., fingerprint: _Optional[str] = ..., requested: _Optional[str] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class DecideRequest(_message.Message):
    __slots__ = ("state", "questions", "types", "text", "threshold", "orders", "model")
    STATE_FIELD_NUMBER: _ClassVar[int]
    QUESTIONS_FIELD_NUMBER: _ClassVar[int]
    TYPES_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    state: Value
    questions: _containers.RepeatedCompositeFieldContainer[Question]
    types: _containers.RepeatedCompositeFieldContainer[EntityType]
    text: str
    threshold: float
    orders: int
    model: str
    def __init__(self, state: _Optional[_Union[Value, _Mapping]] = ..., questions: _Optional[_Iterable[_Union[Question, _Mapping]]] = ..., types: _Optional[_Iterable[_Union[EntityType, _Mapping]]] = ..., text: _Optional[str] = ..., threshold: _Optional[float] = ..., orders: _Optional[int] = ..., model: _Optional[str] = ...) -> None: ...

class DecideResponse(_message.Message):
    __slots__ = ("answers", "entities", "usage", "model")
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    ENTITIES_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    answers: _containers.RepeatedCompositeFieldContainer[Answer]
    entities: _containers.RepeatedCompositeFieldContainer[Entity]
    usage: Usage
    model: Model
    def __init__(self, answers: _Optional[_Iterable[_Union[Answer, _Mapping]]] = ..., entities: _Optional[_Iterable[_Union[Entity, _Mapping]]] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., model: _Optional[_Union[Model, _Mapping]] = ...) -> None: ...

class TournamentRequest(_message.Message):
    __slots__ = ("state", "question", "group_size", "keep", "seed", "model", "shortlist", "finalists", "otherwise")
    STATE_FIELD_NUMBER: _ClassVar[int]
    QUESTION_FIELD_NUMBER: _ClassVar[int]
    GROUP_SIZE_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SHORTLIST_FIELD_NUMBER: _ClassVar[int]
    FINALISTS_FIELD_NUMBER: _ClassVar[int]
    OTHERWISE_FIELD_NUMBER: _ClassVar[int]
    state: Value
    question: Question
    group_size: int
    keep: int
    seed: int
    model: str
    shortlist: str
    finalists: int
    otherwise: str
    def __init__(self, state: _Optional[_Union[Value, _Mapping]] = ..., question: _Optional[_Union[Question, _Mapping]] = ..., group_size: _Optional[int] = ..., keep: _Optional[int] = ..., seed: _Optional[int] = ..., model: _Optional[str] = ..., shortlist: _Optional[str] = ..., finalists: _Optional[int] = ..., otherwise: _Optional[str] = ...) -> None: ...

class TournamentResponse(_message.Message):
    __slots__ = ("answer", "ranking", "rounds", "decisions", "usage", "model", "shortlist")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    RANKING_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    DECISIONS_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SHORTLIST_FIELD_NUMBER: _ClassVar[int]
    answer: Answer
    ranking: _containers.RepeatedCompositeFieldContainer[Probability]
    rounds: _containers.RepeatedCompositeFieldContainer[Round]
    decisions: int
    usage: Usage
    model: Model
    shortlist: str
    def __init__(self, answer: _Optional[_Union[Answer, _Mapping]] = ..., ranking: _Optional[_Iterable[_Union[Probability, _Mapping]]] = ..., rounds: _Optional[_Iterable[_Union[Round, _Mapping]]] = ..., decisions: _Optional[int] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., model: _Optional[_Union[Model, _Mapping]] = ..., shortlist: _Optional[str] = ...) -> None: ...

class Round(_message.Message):
    __slots__ = ("groups",)
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedCompositeFieldContainer[Group]
    def __init__(self, groups: _Optional[_Iterable[_Union[Group, _Mapping]]] = ...) -> None: ...

class Group(_message.Message):
    __slots__ = ("probabilities", "advanced")
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    ADVANCED_FIELD_NUMBER: _ClassVar[int]
    probabilities: _containers.RepeatedCompositeFieldContainer[Probability]
    advanced: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, probabilities: _Optional[_Iterable[_Union[Probability, _Mapping]]] = ..., advanced: _Optional[_Iterable[str]] = ...) -> None: ...

class ExtractRequest(_message.Message):
    __slots__ = ("text", "types", "threshold", "model")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TYPES_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    text: str
    types: _containers.RepeatedCompositeFieldContainer[EntityType]
    threshold: float
    model: str
    def __init__(self, text: _Optional[str] = ..., types: _Optional[_Iterable[_Union[EntityType, _Mapping]]] = ..., threshold: _Optional[float] = ..., model: _Optional[str] = ...) -> None: ...

class ExtractResponse(_message.Message):
    __slots__ = ("entities", "usage", "model")
    ENTITIES_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    entities: _containers.RepeatedCompositeFieldContainer[Entity]
    usage: Usage
    model: Model
    def __init__(self, entities: _Optional[_Iterable[_Union[Entity, _Mapping]]] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., model: _Optional[_Union[Model, _Mapping]] = ...) -> None: ...

class FillSlotsRequest(_message.Message):
    __slots__ = ("query", "instructions", "intents", "threshold", "model")
    QUERY_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    INTENTS_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    query: str
    instructions: Value
    intents: _containers.RepeatedCompositeFieldContainer[Intent]
    threshold: float
    model: str
    def __init__(self, query: _Optional[str] = ..., instructions: _Optional[_Union[Value, _Mapping]] = ..., intents: _Optional[_Iterable[_Union[Intent, _Mapping]]] = ..., threshold: _Optional[float] = ..., model: _Optional[str] = ...) -> None: ...

class Intent(_message.Message):
    __slots__ = ("name", "description", "slots")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: Value
    slots: _containers.RepeatedCompositeFieldContainer[Slot]
    def __init__(self, name: _Optional[str] = ..., description: _Optional[_Union[Value, _Mapping]] = ..., slots: _Optional[_Iterable[_Union[Slot, _Mapping]]] = ...) -> None: ...

class Slot(_message.Message):
    __slots__ = ("key", "type")
    KEY_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    key: str
    type: EntityType
    def __init__(self, key: _Optional[str] = ..., type: _Optional[_Union[EntityType, _Mapping]] = ...) -> None: ...

class FillSlotsResponse(_message.Message):
    __slots__ = ("intent", "intent_probability", "spans", "usage", "model")
    INTENT_FIELD_NUMBER: _ClassVar[int]
    INTENT_PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    intent: str
    intent_probability: float
    spans: _containers.RepeatedCompositeFieldContainer[Entity]
    usage: Usage
    model: Model
    def __init__(self, intent: _Optional[str] = ..., intent_probability: _Optional[float] = ..., spans: _Optional[_Iterable[_Union[Entity, _Mapping]]] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., model: _Optional[_Union[Model, _Mapping]] = ...) -> None: ...

class DecideStreamRequest(_message.Message):
    __slots__ = ("items", "questions", "types", "model")
    class Item(_message.Message):
        __slots__ = ("id", "request")
        ID_FIELD_NUMBER: _ClassVar[int]
        REQUEST_FIELD_NUMBER: _ClassVar[int]
        id: str
        request: DecideRequest
        def __init__(self, id: _Optional[str] = ..., request: _Optional[_Union[DecideRequest, _Mapping]] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    QUESTIONS_FIELD_NUMBER: _ClassVar[int]
    TYPES_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[DecideStreamRequest.Item]
    questions: _containers.RepeatedCompositeFieldContainer[Question]
    types: _containers.RepeatedCompositeFieldContainer[EntityType]
    model: str
    def __init__(self, items: _Optional[_Iterable[_Union[DecideStreamRequest.Item, _Mapping]]] = ..., questions: _Optional[_Iterable[_Union[Question, _Mapping]]] = ..., types: _Optional[_Iterable[_Union[EntityType, _Mapping]]] = ..., model: _Optional[str] = ...) -> None: ...

class DecideStreamResponse(_message.Message):
    __slots__ = ("items",)
    class Item(_message.Message):
        __slots__ = ("id", "result", "error")
        ID_FIELD_NUMBER: _ClassVar[int]
        RESULT_FIELD_NUMBER: _ClassVar[int]
        ERROR_FIELD_NUMBER: _ClassVar[int]
        id: str
        result: DecideResponse
        error: Error
        def __init__(self, id: _Optional[str] = ..., result: _Optional[_Union[DecideResponse, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[DecideStreamResponse.Item]
    def __init__(self, items: _Optional[_Iterable[_Union[DecideStreamResponse.Item, _Mapping]]] = ...) -> None: ...

class TournamentStreamRequest(_message.Message):
    __slots__ = ("items", "question", "model")
    class Item(_message.Message):
        __slots__ = ("id", "request")
        ID_FIELD_NUMBER: _ClassVar[int]
        REQUEST_FIELD_NUMBER: _ClassVar[int]
        id: str
        request: TournamentRequest
        def __init__(self, id: _Optional[str] = ..., request: _Optional[_Union[TournamentRequest, _Mapping]] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    QUESTION_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[TournamentStreamRequest.Item]
    question: Question
    model: str
    def __init__(self, items: _Optional[_Iterable[_Union[TournamentStreamRequest.Item, _Mapping]]] = ..., question: _Optional[_Union[Question, _Mapping]] = ..., model: _Optional[str] = ...) -> None: ...

class TournamentStreamResponse(_message.Message):
    __slots__ = ("items",)
    class Item(_message.Message):
        __slots__ = ("id", "result", "error")
        ID_FIELD_NUMBER: _ClassVar[int]
        RESULT_FIELD_NUMBER: _ClassVar[int]
        ERROR_FIELD_NUMBER: _ClassVar[int]
        id: str
        result: TournamentResponse
        error: Error
        def __init__(self, id: _Optional[str] = ..., result: _Optional[_Union[TournamentResponse, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[TournamentStreamResponse.Item]
    def __init__(self, items: _Optional[_Iterable[_Union[TournamentStreamResponse.Item, _Mapping]]] = ...) -> None: ...

class ExtractStreamRequest(_message.Message):
    __slots__ = ("items", "types", "model")
    class Item(_message.Message):
        __slots__ = ("id", "request")
        ID_FIELD_NUMBER: _ClassVar[int]
        REQUEST_FIELD_NUMBER: _ClassVar[int]
        id: str
        request: ExtractRequest
        def __init__(self, id: _Optional[str] = ..., request: _Optional[_Union[ExtractRequest, _Mapping]] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    TYPES_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[ExtractStreamRequest.Item]
    types: _containers.RepeatedCompositeFieldContainer[EntityType]
    model: str
    def __init__(self, items: _Optional[_Iterable[_Union[ExtractStreamRequest.Item, _Mapping]]] = ..., types: _Optional[_Iterable[_Union[EntityType, _Mapping]]] = ..., model: _Optional[str] = ...) -> None: ...

class ExtractStreamResponse(_message.Message):
    __slots__ = ("items",)
    class Item(_message.Message):
        __slots__ = ("id", "result", "error")
        ID_FIELD_NUMBER: _ClassVar[int]
        RESULT_FIELD_NUMBER: _ClassVar[int]
        ERROR_FIELD_NUMBER: _ClassVar[int]
        id: str
        result: ExtractResponse
        error: Error
        def __init__(self, id: _Optional[str] = ..., result: _Optional[_Union[ExtractResponse, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[ExtractStreamResponse.Item]
    def __init__(self, items: _Optional[_Iterable[_Union[ExtractStreamResponse.Item, _Mapping]]] = ...) -> None: ...

class InfoRequest(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class InfoResponse(_message.Message):
    __slots__ = ("model", "engine", "device", "precision", "workers", "abilities", "limits", "notes", "version", "question_types", "models")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    ABILITIES_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    QUESTION_TYPES_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    model: Model
    engine: str
    device: str
    precision: str
    workers: int
    abilities: _containers.RepeatedScalarFieldContainer[str]
    limits: Limits
    notes: _containers.RepeatedScalarFieldContainer[str]
    version: str
    question_types: _containers.RepeatedScalarFieldContainer[str]
    models: _containers.RepeatedCompositeFieldContainer[Model]
    def __init__(self, model: _Optional[_Union[Model, _Mapping]] = ..., engine: _Optional[str] = ..., device: _Optional[str] = ..., precision: _Optional[str] = ..., workers: _Optional[int] = ..., abilities: _Optional[_Iterable[str]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., notes: _Optional[_Iterable[str]] = ..., version: _Optional[str] = ..., question_types: _Optional[_Iterable[str]] = ..., models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("max_prompt_tokens", "max_questions", "max_options", "max_direct_options", "max_request_tokens", "max_message_bytes", "max_orders")
    MAX_PROMPT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MAX_QUESTIONS_FIELD_NUMBER: _ClassVar[int]
    MAX_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    MAX_DIRECT_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    MAX_REQUEST_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_ORDERS_FIELD_NUMBER: _ClassVar[int]
    max_prompt_tokens: int
    max_questions: int
    max_options: int
    max_direct_options: int
    max_request_tokens: int
    max_message_bytes: int
    max_orders: int
    def __init__(self, max_prompt_tokens: _Optional[int] = ..., max_questions: _Optional[int] = ..., max_options: _Optional[int] = ..., max_direct_options: _Optional[int] = ..., max_request_tokens: _Optional[int] = ..., max_message_bytes: _Optional[int] = ..., max_orders: _Optional[int] = ...) -> None: ...
