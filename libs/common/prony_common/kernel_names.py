"""Takes a GPU kernel's name apart. It may be a C++ signature, a mangled one, or a plain word."""

import re

MAX_READ = 4000
_ANONYMOUS = re.compile(r"(<unnamed>|\(anonymous namespace\))::")
_LENGTH = re.compile(r"L?(\d{1,4})")
# A word's length; or else a float type, a number or a reference, whose digits are no length.
_MANGLED_PART = re.compile(r"DF16[b_]|L[a-z]n?\d+E|[ST][\dA-Z]{0,2}_|\d+E|(\d\d?)(?=[A-Za-z_])")


def _demangled(name: str) -> str:
    """Only the function, and the longer words of its template's arguments. ROCm leaves many names mangled."""
    at = 3 if name.startswith("_ZN") else 2
    path = list[str]()
    while (length := _LENGTH.match(name, at)) and (not path or name.startswith("_ZN")):
        at = length.end() + int(length[1])
        path.append(name[length.end() : at])
    words = []
    is_template = name[at : at + 1] == "I"
    while is_template and (part := _MANGLED_PART.search(name, at)):
        at = part.end() + int(part[1] or 0)
        if at - part.end() >= 8:
            words.append(name[part.end() : at])
    return "::".join(path) + (f"<{', '.join(words)}>" if words else "") if path else name


def split_name(name: str) -> tuple[str, str]:
    """The function with its namespaces, and what follows it. A return type is dropped."""
    name = _ANONYMOUS.sub("", name[:MAX_READ])
    if name.startswith("_Z"):
        name = _demangled(name)
    start = 0
    end = None
    angles = 0
    parentheses = 0
    for mark in re.finditer(r"[<>()\[ ]", name):
        character = mark[0]
        if not angles and character in "([":
            end = mark.start() if end is None else end
            break
        if character in "()":
            parentheses += 1 if character == "(" else -1
        elif parentheses:
            continue  # a > in here is a comparison
        elif character in "<>":
            end = mark.start() if end is None else end
            angles = max(0, angles + (1 if character == "<" else -1))
        elif character == " " and not angles and re.match(r"[A-Za-z_]", name[mark.end() : mark.end() + 1]):
            start, end = mark.end(), None
    function = name[start:end].strip()
    return (function, name[end:] if end else "") if function else (name, "")


def short_name(name: str) -> str:
    """Without its namespaces, its template's arguments and its parameters."""
    return split_name(name)[0].rpartition("::")[2][:80] or name[:80]


def label(name: str) -> str:
    """The short name with its functor argument, since a framework's kernels share a few template names."""
    arguments = split_name(name)[1][:2000]
    functor = re.match(r"<.*?(?<!\w)(?!unsigned|anonymous)([A-Za-z]\w{7,}+)(?!::)", arguments)
    return f"{short_name(name)}<{functor[1]}>" if functor else short_name(name)
