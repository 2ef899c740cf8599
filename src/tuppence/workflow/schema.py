"""The JSON Schema of workflow files, for editors."""

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import TaggedUnionSchema

from tuppence.workflow.definition import Definition
from tuppence.workflow.findings import LOADER_ONLY

# By key, or by `Part.key` where a key means something else in one part.
_DESCRIPTIONS = {
    "Definition.id": "The workflow's name in history and costs. By default, that of its file or folder.",
    "Definition.concurrency": "How many steps may execute at once.",
    "Definition.tools": "Python functions and MCP servers, by name.",
    "Definition.output": "A template for the run's output. By default, the final step's output.",
    "Definition.steps": "The steps. Each starts as soon as its dependencies have settled.",
    "name": "A name for people, or for the model that uses this as a tool.",
    "version": "Your own version label.",
    "description": "What this is for.",
    "metadata": "Any labels of your own.",
    "budget": "The most that one run may spend, in US dollars.",
    "daily_budget": "The most that all its runs may spend in a UTC day, in US dollars.",
    "budgets": "Limits on what calls may cost in a day, a week, a month or in all.",
    "Budget.name": "What messages call it. Entries with different names never share an account.",
    "Budget.limit": "The most that may be spent in one period, in US dollars.",
    "Budget.per": "The period, in UTC. A week starts on Monday.",
    "Budget.each": "An attribute, each value of which has the whole limit to itself.",
    "Budget.where": "The attributes that a call must have to count, each with a value or a list of values.",
    "Budget.required": "Whether a call that lacks one of these attributes is refused, and not let by.",
    "notify": "Webhooks to tell when an approval waits, a run fails or a budget runs low.",
    "url_env": "The environment variable that holds the webhook's address.",
    "secret_env": "The environment variable that holds the secret to sign with.",
    "max_per_batch": "How many of a batch's rows it is told of in an hour, for each event. 10 by default.",
    "events": "What to tell it of. By default, everything.",
    "variables": "Values that every template may read, and that --var may replace.",
    "models": "Aliases for models. A step that names no model uses `default`.",
    "prices": "Prices by provider:model, for the models that have no `price` of their own.",
    "routers": "Rules that choose a model, by name.",
    "agents": "Agents, by name.",
    "state": "The JSON Schema of the object that steps share.",
    "reducers": "How several writes to a field of the state are combined.",
    "ModelSpec.model": "provider:name",
    "ModelSpec.concurrency": "How many calls to this model may be in flight.",
    "base_url": "The server's address.",
    "api_key_env": "The environment variable that holds the key.",
    "region": "Where a model on Bedrock or Vertex is called.",
    "deployment": "The Azure deployment or Bedrock profile that serves the model.",
    "price": "Dollars per million tokens, or `free`.",
    "Price.input": "Dollars per million input tokens.",
    "Price.output": "Dollars per million output tokens.",
    "cached_input": "Dollars per million input tokens read from the cache.",
    "cache_write": "Dollars per million input tokens written to the cache.",
    "temperature": "How much the replies vary.",
    "reasoning_effort": "How much the model reasons before it answers.",
    "extra_body": "More fields for the body of each request, in the provider's own terms.",
    "cache": "How long an answer may be given again to an identical request, such as 7d.",
    "tier": "A slower tier of the provider's, at about half the price.",
    "deadline": "How long a call may wait on a slow tier before it goes to the normal one.",
    "max_tokens": "The output limit of each call.",
    "requests_per_minute": "The most requests to send in a minute.",
    "tokens_per_minute": "The most tokens to use in a minute.",
    "fallbacks": "Models to try when this one fails.",
    "by": "An expression whose value picks among `choices`.",
    "choices": "A model for each value of `by`.",
    "default": "The model for null, and for a value that is not among `choices`.",
    "cascade": "Models to try in order, until an answer is accepted.",
    "accept": "An expression over `output` that an answer must satisfy.",
    "confidence": "The least probability that a model below the top must give its own answer.",
    "agree": "Two models whose answer stands if it is the same.",
    "otherwise": "The model to ask when the two differ.",
    "learned": "The file of a fitted router.",
    "teacher": "The model whose answers a student learns, and then gives in its place.",
    "agreement": "The least share of all answers that must be those the teacher would have given.",
    "always_ask": "Labels for which any real chance sends a call to the teacher.",
    "encoder": "The student's text encoder: a repository on Hugging Face, or a folder that starts with ./",
    "model": "A model, an alias or a router.",
    "instructions": "The system prompt; a template.",
    "examples": "Inputs with their right outputs, shown to the model as written.",
    "ModelSpec.examples": "Worked examples that only this model is shown, after the agent's own.",
    "Example.input": "What the model is given.",
    "Example.output": "What it should answer.",
    "output_schema": "The JSON Schema that the answer must fit.",
    "tools": "The tools, MCP servers and other agents that the agent may use.",
    "max_turns": "The most model calls in one tool loop.",
    "files": "Expressions that give the images and PDFs to show the model, such as input.file.",
    "Tool.files": "Whether a tool step's output is {text, file} when this server returns an image or a PDF.",
    "max_image_size": "Images are scaled down to this many pixels on their longer side. 2000 by default.",
    "vision": "Whether the model takes images, if its name does not say.",
    "pdf": "Whether the model is sent a PDF as it is, its text, or its pages as images.",
    "image_tokens": "The most tokens that the model bills for an image, for budgets and estimates.",
    "context_window": "The most tokens that the model reads, if the price list does not say.",
    "prompt_cache": "false stops Tuppence from having the provider cache the shared start of its prompts.",
    "memory": "Whether the agent sees the conversation so far, or how many turns of it.",
    "call": "A Python function, as module:function.",
    "mcp": "An MCP server's URL, or the command that starts it.",
    "env": "The environment variables to pass on to the server.",
    "Tool.approval": "Whether a person approves each use, or which of a server's tools need that.",
    "timeout": "The time allowed for one attempt, such as 30s.",
    "reuse": "Whether `rerun` may reuse the earlier result.",
    "safe": "Whether it may run again in an eval, or while the optimiser replays.",
    "id": "The step's name in `depends_on` and in templates.",
    "depends_on": "The steps that must settle first.",
    "input": "A template. By default the run's input, the item, or the dependencies' outputs.",
    "retry_policy": "How often to try, and how long to wait in between.",
    "max_attempts": "All attempts, the first included.",
    "initial_delay": "The wait before the second attempt.",
    "max_delay": "The longest wait.",
    "backoff_multiplier": "How much each wait grows.",
    "agent": "The agent to ask.",
    "tool": "The tool to call: NAME or SERVER.TOOL.",
    "args": "The tool's arguments; templates.",
    "value": "A template whose value is the step's output.",
    "approval": "The question that a person must approve; a template.",
    "edit": "The value that the person may correct: an earlier step's id, or a field such as read.lines.",
    "on_timeout": "What becomes of an approval that nobody decides within its `timeout`.",
    "Step.timeout": "The time allowed for one attempt, such as 30s, or for an approval's decision.",
    "steps": "A group of inner steps.",
    "output": "A template for the group's output. By default, its final step's output.",
    "workflow": "Another workflow's file, to run as this step.",
    "when": "An expression. The step is skipped if it is false.",
    "for_each": "An expression or a list. The step runs once for each `item`.",
    "concurrency": "How many items of `for_each` may run at once.",
    "repeat": "Runs the step in a loop.",
    "until": "An expression that ends the loop.",
    "max": "The most rounds.",
    "on_error": "With `continue`, a failure gives null and the run goes on.",
    "writes": "The fields of the state that the step sets.",
    "once": "Whether it runs only on a conversation's first turn.",
}
_ONE_OR_A_LIST = ("fallbacks", "cascade", "examples", "tools", "notify", "events")


class _Generator(GenerateJsonSchema):
    def tagged_union_schema(self, schema: TaggedUnionSchema) -> JsonSchemaValue:
        """Forms may overlap, which `oneOf` would refuse."""
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def json_schema() -> JsonSchemaValue:
    parts = Definition.model_json_schema(schema_generator=_Generator)["$defs"]
    del parts["Overrides"]
    step = parts["Step"]["properties"]
    step["workflow"] = {"type": "string"}
    for name, part in parts.items():
        keys = part["properties"] = {
            k: rule for k, rule in part["properties"].items() if k not in LOADER_ONLY
        }
        for key, rule in keys.items():
            if rule.get("default", ...) is None:
                del rule["default"]
            if key in _ONE_OR_A_LIST and (name, key) != ("Definition", "tools"):
                many = rule.get("anyOf", [rule])[0]
                rule = keys[key] = {"anyOf": [many, many["items"]]}
            rule["description"] = _DESCRIPTIONS.get(f"{name}.{key}") or _DESCRIPTIONS[key]
    keys = parts["Step"]["properties"]
    keys["agent_type"] = {"type": "string", "description": "Another name for `agent`."}
    top = parts.pop("Definition")
    tools = top["properties"]["tools"]
    tools["additionalProperties"] = {"anyOf": [{"type": "string"}, tools["additionalProperties"]]}
    return {
        "$schema": _Generator.schema_dialect,
        **top,
        "title": "Tuppence workflow",
        "required": ["steps"],
        "$defs": parts,
    }
