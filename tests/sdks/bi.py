"""Queries the store with ClickHouse's own driver, the one that Superset uses."""

import json
import sys

import clickhouse_connect

port, ca, token = sys.argv[1:]
client = clickhouse_connect.get_client(host="localhost", port=int(port), secure=True, ca_cert=ca, password=token)
spans = client.query("SELECT namespace, count() FROM spans WHERE name != {name:String} GROUP BY 1", {"name": "x"})
columns = client.query("DESCRIBE fct_turn")
print(json.dumps([spans.result_rows, columns.result_rows[0][0], "fct_turn" in client.command("SHOW TABLES")]))
