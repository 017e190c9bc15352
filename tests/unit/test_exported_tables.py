"""Tables as databases, spreadsheets and log services export them: another order, added sums, and JSON in a cell."""

import json
import random

import pytest

from prony_common.errors import UsageError
from support.inputs import lines, read

CHAT = [("user", "a b"), ("assistant", "c"), ("user", "d"), ("assistant", "e f")]
TWO_TURNS = [(None, "a b", 1), (None, "d", 2)]
ORDERS = {
    "created_at": lambda place: f"2025-03-04 10:00:0{place}",
    "timestamp": lambda place: 1741082400 + place // 2,
    "turn": lambda place: place // 2,
    "Message Index": lambda place: 8 + place,
}


def table(*rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("column", ORDERS)
def test_messages_are_sent_in_the_order_of_their_column(tmp_path, column, seed):
    rows = [("c1", ORDERS[column](place), *message) for place, message in enumerate(CHAT)]
    rows = [*random.Random(seed).sample(rows[1:], 3), rows[0]]
    requests, said = read(tmp_path, "a.csv", table(("conversation_id", column, "role", "content"), *rows))
    assert (requests, f"Sorted by {column}: 1 conversation" in said) == (TWO_TURNS, True)


def test_a_conversation_begins_at_the_time_that_the_user_names(tmp_path):
    rows = [("c2", "2025-03-04 10:00:07", "user", "b"), ("c1", "2025-03-04 10:00:02", "user", "a")]
    text = table(("conversation_id", "at", "role", "content"), *rows)
    assert read(tmp_path, "a.csv", text, columns={"timestamp": "at"})[0] == [(0, "a", None), (5, "b", None)]


def test_a_sender_is_a_role_only_if_its_values_are(tmp_path):
    header = ("thread_id", "sender", "text")
    assert read(tmp_path, "a.csv", table(header, *((1, *message) for message in CHAT)))[0] == TWO_TURNS
    assert len(read(tmp_path, "a.csv", table(header, (1, "Ann", "a"), (1, "Bo", "b")))[0]) == 2


@pytest.mark.parametrize(
    ("top", "middle", "end"),
    [
        ([], [("2025-03-04 Total", "", 5, 500, 50)], [("2025-03-05 Total", "", 1, 100, 10)]),
        ([("", "Total", 6, 600, 60)], [], []),
        ([], [("2025-03-04", "NULL", 5, 500, 50)], [("2025-03-05", "NULL", 1, 100, 10), ("NULL", "NULL", 6, 600, 60)]),
        ([("", "a", 3, 300, 30), ("", "b", 3, 300, 30)], [("2025-03-04", "", 5, 500, 50)], []),
    ],
)
def test_sums_among_the_rows_are_left_out(tmp_path, top, middle, end):
    header = ("date", "model", "requests", "input_tokens", "output_tokens")
    first, second = [("2025-03-04", "a", 2, 200, 20), ("2025-03-04", "b", 3, 300, 30)], ("2025-03-05", "a", 1, 100, 10)
    requests, said = read(tmp_path, "a.csv", table(header, *top, *first, *middle, second, *end))
    assert (requests, "Left out, as a total" in said) == (6 * [(None, 100, 10)], True)


def test_a_row_with_no_label_or_a_prompt_about_totals_is_no_sum(tmp_path):
    rows = [("model", "requests", "avg_input_tokens"), ("a", 2, 10), ("total-7b", 3, 10), ("NULL", 4, 10)]
    assert len(read(tmp_path, "a.csv", table(*rows))[0]) == 9
    assert len(read(tmp_path, "a.csv", table(("prompt", "input_tokens"), ("Find the total", 3), ("Hi", 1)))[0]) == 2


@pytest.mark.parametrize("usage", [{"prompt_tokens": 9}, {"level": "info", "usage": {"input_tokens": 9}}])
def test_a_log_services_message_is_read_as_json(tmp_path, usage):
    rows = [{"@timestamp": f"2025-03-04T10:00:0{second}", "@message": json.dumps(usage)} for second in (0, 2)]
    assert read(tmp_path, "a.jsonl", lines(*rows))[0] == [(0, 9, None), (2, 9, None)]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.csv", "id,message\n1,INFO tokens=5 model=m\n", "looks like lines of a log"),
        ("a.csv", "id,prompt\n1,Hi\n2,NULL\n3,#N/A\n", "such as NULL: 2 rows, the first at line 3"),
        ("a.csv", "id,message\n1,POST /v1/chat 200 in=5 out=2\n", "looks like lines of a log"),
        ("a.txt", "id  prompt\n--  ------\n1   Why?\n", "a table that a database printed"),
        ("a.csv", "chat_id,is_bot,text\n1,0,a\n1,1,b\n", "whatever its is_bot is"),
        ("a.csv", "job_id,role,content\n1,user,a\n1,assistant,b\n2,user,c\n", "session_id=job_id"),
        ("a.csv", "team,input_tokens\nTotal,99\na,1\nb,2\n", "named like a total"),
        ("a.txt", "1|gpt|100|20\n2|gpt|101|20\n", "a table with no header"),
    ],
)
def test_rows_that_may_mean_something_else_have_a_note(tmp_path, name, text, said):
    assert said in read(tmp_path, name, text)[1]


@pytest.mark.parametrize(("inputs", "sent"), [(10, 2110), (2500, 2500)])
def test_cached_tokens_are_added_if_the_input_cannot_hold_them(tmp_path, inputs, sent):
    text = table(("input_tokens", "cache_read_tokens", "cache_write_tokens"), (inputs, 2000, 100))
    assert read(tmp_path, "a.csv", text)[0] == [(None, sent, None)]


def test_cached_tokens_that_cannot_be_read_have_a_note(tmp_path):
    requests, said = read(tmp_path, "a.csv", "input_tokens;cache_read_tokens\n10;2.000\n")
    assert (requests, "Cached tokens are not added" in said) == ([(None, 10, None)], True)


def test_a_logged_requests_instructions_are_its_system_prompt(tmp_path):
    text = lines({"request": {"model": "m", "instructions": "Be brief.", "input": "Why?"}})
    assert read(tmp_path, "a.jsonl", text)[0] == [(None, "Be brief.|Why?", None)]


@pytest.mark.parametrize(
    "unknown", ["1970-01-01T00:00:00", "0001-01-01T00:00:00", "2000-01-01 00:00:00", "2099-12-31 00:00:00"]
)
@pytest.mark.parametrize("line", [2, 3])
def test_a_date_that_stands_for_an_unknown_time_is_refused(tmp_path, unknown, line):
    rows = [("2025-03-04T10:00:00", 9)]
    rows.insert(line - 2, (unknown, 9))
    with pytest.raises(UsageError, match=f"line {line}: timestamp is"):
        read(tmp_path, "a.csv", table(("timestamp", "input_tokens"), *rows))


def test_numbers_and_dates_with_no_header_are_refused(tmp_path):
    with pytest.raises(UsageError, match="no header"):
        read(tmp_path, "a.txt", "0|2025-03-04 10:00:00|100|20\n1|2025-03-04 10:00:01|101|20\n")


def test_a_row_that_is_only_named_like_a_total_is_sent(tmp_path):
    header = ("feature", "prompt_tokens")
    rows = [("extract total", 100), ("translate", 107), ("summarize", 114), ("extract total", 121), ("All", 5)]
    assert len(read(tmp_path, "a.csv", table(header, *rows))[0]) == 5
    assert len(read(tmp_path, "a.csv", table(header, ("All", 221), *rows[1:3]))[0]) == 2


@pytest.mark.parametrize(("column", "keys"), [("time", [0.9, 2.4, 0.2, 1.1]), ("id", [71, 95, 12, 40])])
def test_latencies_and_random_ids_put_no_message_out_of_order(tmp_path, column, keys):
    rows = [(1, key, *message) for key, message in zip(keys, CHAT, strict=True)]
    assert read(tmp_path, "a.csv", table(("conversation_id", column, "role", "content"), *rows))[0] == TWO_TURNS


def test_a_help_desks_export_with_the_newest_message_first(tmp_path):
    speakers = {"user": "Customer", "assistant": "support_agent"}
    rows = [(place, 7, speakers[role], text) for place, (role, text) in enumerate(CHAT)]
    assert read(tmp_path, "a.csv", table(("id", "ticket_id", "sender", "message"), *reversed(rows)))[0] == TWO_TURNS


@pytest.mark.parametrize(("inputs", "total", "sent"), [(520, 550, 520), (520, 1050, 1020), (20, 50, 520)])
def test_a_logs_own_total_can_show_that_cached_tokens_are_included(tmp_path, inputs, total, sent):
    text = table(("input_tokens", "output_tokens", "total_tokens", "cache_read_input_tokens"), (inputs, 30, total, 500))
    assert read(tmp_path, "a.csv", text)[0] == [(None, sent, 30)]


def test_psql_quotes_nothing(tmp_path):
    text = ' id | prompt\n----+--------\n  1 | "Hi" means\n(1 row)\n'
    assert read(tmp_path, "a.txt", text)[0] == [(None, '"Hi" means', None)]


@pytest.mark.parametrize("speaker", ["role", "sender"])
def test_a_chats_message_that_is_json_stays_a_message(tmp_path, speaker):
    said = [("user", '{"input":"a"}'), ("assistant", "b")]
    text = lines(*({"chat_id": 1, speaker: role, "message": message} for role, message in said))
    assert read(tmp_path, "a.jsonl", text)[0] == [(None, '{"input":"a"}', 1)]
