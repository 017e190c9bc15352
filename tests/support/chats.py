"""Inputs whose turns carry the server's replies. Every word is different."""


def words(name, count):
    return " ".join(f"secret{name}{number:04}" for number in range(count))


def said(text, role="user"):
    return {"role": role, "content": text}


def conversations():
    turns = [
        [{"text": words(f"c{n}t{turn}", 300), "output_length": 100, "delay": 50} for turn in range(3)] for n in "ab"
    ]
    return [{"session_id": f"secret{n}", "turns": own} for n, own in enumerate(turns)]


def forks():
    root = {"messages": [said(words("r", 900))], "max_tokens": 100, "forks": ["secret1", "secret2"], "model": "secret"}
    children = [{"session_id": f"secret{n}", "turns": [{"messages": [said(words(n, 50))], "delay": 7}]} for n in "12"]
    return [{"session_id": "secret", "turns": [root]}, *children]
