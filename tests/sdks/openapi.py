"""Checks an OpenAPI document, and answers against it. Reads {"document", "answers": [[METHOD, PATH, BODY]]}."""

import json
import sys

import jsonschema
import openapi_spec_validator

with open(sys.argv[1]) as file:
    given = json.load(file)
document = given["document"]
openapi_spec_validator.validate(document)
for method, path, body in given["answers"]:
    schema = document["paths"][path][method]["responses"]["200"]["content"]["application/json"]["schema"]
    jsonschema.validate(body, schema | {"components": document["components"]})
print(len(document["paths"]))
