"""The responses that a later request can name in `previous_response_id` or in an item reference."""

from recibo_gateway.errors import build_missing_item_error, build_missing_response_error
from recibo_gateway.translation.fields import Json, omit_fields
from recibo_gateway.translation.items import list_input_items, resolve_references

type ContinuationScope = tuple[str, ...]


class ResponseStore:
    """The responses of one scope: as in the gateway, one specialist or flow in one conversation."""

    def __init__(self) -> None:
        self._histories: dict[str, list[Json]] = {}
        """The input and output items of each response, by its id."""
        self._output_items: dict[str, Json] = {}

    def add_response(self, body: Json, last_document: Json) -> None:
        """Store the response in `last_document`, which is a body or a final event. Other formats are ignored."""
        response = last_document.get("response", last_document)
        if response.get("object") == "response" and body.get("store") is not False:
            self._histories[response["id"]] = list_input_items(body) + response["output"]
            self._output_items |= {item["id"]: item for item in response["output"]}

    def expand_body(self, body: Json) -> Json:
        """Return a Responses request with its whole history in `input`. Raise `GatewayError` for an unknown id."""
        previous_id = body.get("previous_response_id")
        if previous_id and previous_id not in self._histories:
            raise build_missing_response_error(previous_id)
        try:
            items = resolve_references(list_input_items(body), self._output_items)
        except KeyError as error:
            raise build_missing_item_error(error.args[0]) from None
        history = self._histories[previous_id] if previous_id else []
        return omit_fields(body, ("previous_response_id",)) | {"input": history + items}
