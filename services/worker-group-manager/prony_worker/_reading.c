/* `Reader` of reading.py, which describes it. Prony works the same without this module. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#define READ_BYTES 65536
#define MAX_SIZE_DIGITS 3
#define MAX_EVENTS 1024
#define CLOCK_SLACK_NS 200000

typedef struct {
    char *bytes;
    int used, room;
} Buffer;

/* Each event adds this to a stream's `events`, and then its text. One buffer costs fewer cache misses than two. */
typedef struct {
    long long at;
    int text_bytes;
} Mark;

typedef struct {
    PyObject *parts; /* NULL while nothing is expected */
    int is_direct, count, wire_bytes;
    Buffer events, last;
} Stream;

typedef struct {
    PyObject_HEAD
    Stream *streams; /* by descriptor */
    int room;
    char received[READ_BYTES];
} Reader;

static long long nanoseconds(struct timespec time) { return time.tv_sec * 1000000000LL + time.tv_nsec; }

static long long monotonic_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return nanoseconds(time);
}

static int hex_value(char digit) {
    if (digit >= '0' && digit <= '9') return digit - '0';
    if (digit >= 'a' && digit <= 'f') return digit - 'a' + 10;
    if (digit >= 'A' && digit <= 'F') return digit - 'A' + 10;
    return -1;
}

/* The length of the escape at `at`, or 0 if it is none that a hole may have. */
static int escape_length(const char *at, const char *end) {
    if (end - at < 2) return 0;
    if (memchr("\"\\/bfnrt", at[1], 8)) return 2;
    if (at[1] != 'u' || end - at < 6) return 0;
    for (int place = 2; place < 6; place++)
        if (hex_value(at[place]) < 0) return 0;
    return hex_value(at[2]) == 0xd && hex_value(at[3]) >= 8 ? 0 : 6;
}

static const char *skip_string(const char *at, const char *end) {
    while (at < end && *at != '"' && (unsigned char)*at >= 0x20) {
        int length = *at == '\\' ? escape_length(at, end) : 1;
        if (!length) break;
        at += length;
    }
    return at;
}

static const char *skip_number(const char *at, const char *end) {
    while (at < end && ((*at >= '0' && *at <= '9') || memchr("-+.eE", *at, 5))) at++;
    return at;
}

typedef struct {
    const char *start, *end;
} Span;

/* Whether the whole event has the shape. `parts` has been checked. */
static int has_shape(PyObject *parts, Span event, Span *text) {
    const char *at = event.start;
    for (Py_ssize_t number = 0; number < PyTuple_GET_SIZE(parts); number++) {
        const char *part = PyBytes_AS_STRING(PyTuple_GET_ITEM(parts, number)), *hole = at;
        Py_ssize_t length = PyBytes_GET_SIZE(PyTuple_GET_ITEM(parts, number)) - 1;
        if (*part == 't' || *part == 's') at = skip_string(at, event.end);
        if (*part == 'n') at = skip_number(at, event.end);
        if ((*part == 't' || *part == 'n') && at == hole) return 0;
        if (*part == 't') *text = (Span){hole, at};
        if (event.end - at < length || memcmp(at, part + 1, length)) return 0;
        at += length;
    }
    return at == event.end;
}

/* Whether the bytes begin with a whole HTTP chunk. */
static int has_chunk(Span data, Span *content) {
    const char *at = data.start;
    Py_ssize_t size = 0;
    while (at < data.end && at - data.start < MAX_SIZE_DIGITS && hex_value(*at) >= 0) size = 16 * size + hex_value(*at++);
    if (!size || *data.start == '0' || data.end - at < size + 4) return 0;
    *content = (Span){at + 2, at + 2 + size};
    return !memcmp(at, "\r\n", 2) && !memcmp(content->end, "\r\n", 2);
}

static int append(Buffer *buffer, const void *bytes, int length) {
    if (length > buffer->room - buffer->used) {
        int room = buffer->room + buffer->room / 2 + length + 256;
        char *larger = PyMem_Realloc(buffer->bytes, room);
        if (!larger) return PyErr_NoMemory(), -1;
        *buffer = (Buffer){larger, buffer->used, room};
    }
    if (length) memcpy(buffer->bytes + buffer->used, bytes, length);
    buffer->used += length;
    return 0;
}

/* Returns the length of what was taken, or -1 with an exception. */
static Py_ssize_t take(Stream *stream, Span data, long long at) {
    Span rest = data, event, text = {data.start, data.start};
    while (stream->count < MAX_EVENTS && has_chunk(rest, &event) && has_shape(stream->parts, event, &text)) {
        Mark mark = {at, text.end - text.start};
        stream->last.used = 0;
        if (append(&stream->events, &mark, sizeof mark) < 0 || append(&stream->events, text.start, mark.text_bytes) < 0 ||
            append(&stream->last, event.start, event.end - event.start) < 0)
            return -1;
        stream->count++;
        stream->wire_bytes += event.end + 2 - rest.start;
        rest.start = event.end + 2;
    }
    return rest.start - data.start;
}

static void clear(Stream *stream) {
    Py_XDECREF(stream->parts);
    PyMem_Free(stream->events.bytes);
    PyMem_Free(stream->last.bytes);
    *stream = (Stream){0};
}

static Stream *stream_of(Reader *self, int descriptor) {
    return descriptor >= 0 && descriptor < self->room && self->streams[descriptor].parts ? &self->streams[descriptor] : NULL;
}

static int are_parts(PyObject *parts) {
    if (!PyTuple_Check(parts)) return 0;
    for (Py_ssize_t number = 0; number < PyTuple_GET_SIZE(parts); number++) {
        PyObject *part = PyTuple_GET_ITEM(parts, number);
        if (!PyBytes_Check(part) || !PyBytes_GET_SIZE(part)) return 0;
    }
    return 1;
}

static PyObject *reader_expect(Reader *self, PyObject *arguments) {
    int descriptor, is_direct;
    PyObject *shape;
    if (!PyArg_ParseTuple(arguments, "iO!p", &descriptor, &PyTuple_Type, &shape, &is_direct)) return NULL;
    if (descriptor < 0 || descriptor > INT_MAX / 2 || !PyTuple_GET_SIZE(shape) || !are_parts(PyTuple_GET_ITEM(shape, 0)))
        return PyErr_BadArgument(), NULL;
    if (descriptor >= self->room) {
        int room = 2 * descriptor + 1;
        Stream *larger = PyMem_Realloc(self->streams, room * sizeof *larger);
        if (!larger) return PyErr_NoMemory();
        memset(larger + self->room, 0, (room - self->room) * sizeof *larger);
        self->streams = larger;
        self->room = room;
    }
    clear(&self->streams[descriptor]);
    self->streams[descriptor] = (Stream){.parts = Py_NewRef(PyTuple_GET_ITEM(shape, 0)), .is_direct = is_direct};
    Py_RETURN_NONE;
}

static PyObject *reader_take(Reader *self, PyObject *arguments) {
    int descriptor;
    PyObject *bytes;
    long long at;
    if (!PyArg_ParseTuple(arguments, "iSL", &descriptor, &bytes, &at)) return NULL;
    Stream *stream = stream_of(self, descriptor);
    if (!stream) return PyErr_Format(PyExc_KeyError, "%d", descriptor);
    const char *data = PyBytes_AS_STRING(bytes);
    Py_ssize_t taken = take(stream, (Span){data, data + PyBytes_GET_SIZE(bytes)}, at);
    return taken < 0 ? NULL : PyLong_FromSsize_t(taken);
}

static PyObject *reader_collect(Reader *self, PyObject *arguments) {
    int descriptor;
    if (!PyArg_ParseTuple(arguments, "i", &descriptor)) return NULL;
    Stream *stream = stream_of(self, descriptor);
    if (!stream) return PyErr_Format(PyExc_KeyError, "%d", descriptor);
    long long stamps[MAX_EVENTS];
    char *texts = stream->events.bytes;
    Py_ssize_t text_bytes = 0, position = 0;
    for (int number = 0; number < stream->count; number++) { /* the texts are moved together, over the marks */
        Mark mark;
        memcpy(&mark, texts + position, sizeof mark);
        memmove(texts + text_bytes, texts + position + sizeof mark, mark.text_bytes);
        stamps[number] = mark.at;
        text_bytes += mark.text_bytes;
        position += sizeof mark + mark.text_bytes;
    }
    PyObject *events = Py_BuildValue("y#y#iy#", texts ? texts : "", text_bytes, (char *)stamps,
                                     (Py_ssize_t)(stream->count * sizeof *stamps), stream->wire_bytes,
                                     stream->last.bytes ? stream->last.bytes : "", (Py_ssize_t)stream->last.used);
    clear(stream);
    return events;
}

static long long arrival(struct msghdr *message, long long wall_offset, long long oldest) {
    long long now = monotonic_ns();
    struct cmsghdr *control = CMSG_FIRSTHDR(message);
    struct timespec stamp;
    if (!control || control->cmsg_len != CMSG_LEN(sizeof stamp)) return -now;
    memcpy(&stamp, CMSG_DATA(control), sizeof stamp);
    long long at = nanoseconds(stamp) - wall_offset;
    return oldest <= at && at <= now + CLOCK_SLACK_NS ? at : -now;
}

static int read_once(Reader *self, int descriptor, long long wall_offset, long long oldest, PyObject *passed_on) {
    union {
        struct cmsghdr aligned;
        char bytes[CMSG_SPACE(sizeof(struct timespec))];
    } control;
    struct iovec room = {self->received, READ_BYTES};
    struct msghdr message = {.msg_iov = &room, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    Stream *stream = stream_of(self, descriptor);
    if (stream && stream->count) __builtin_prefetch(stream->events.bytes + stream->events.used, 1);
    Py_ssize_t length = recvmsg(descriptor, &message, MSG_DONTWAIT), taken = 0;
    int error = length < 0 ? errno : 0;
    if (error == EAGAIN || error == EINTR) return 0;
    long long at = error ? -monotonic_ns() : arrival(&message, wall_offset, oldest);
    if (stream && stream->is_direct) {
        if (at > 0) taken = take(stream, (Span){self->received, self->received + length}, at);
        if (taken < 0) return -1;
        if (taken && taken == length) return 0;
        stream->is_direct = 0;
    }
    PyObject *read = error ? Py_BuildValue("i(iL)", descriptor, error, at)
                           : Py_BuildValue("i(y#L)", descriptor, self->received + taken, length - taken, at);
    int status = read ? PyList_Append(passed_on, read) : -1;
    Py_XDECREF(read);
    return status;
}

static PyObject *reader_read(Reader *self, PyObject *arguments) {
    PyObject *ready;
    long long wall_offset, oldest;
    if (!PyArg_ParseTuple(arguments, "O!LL", &PyList_Type, &ready, &wall_offset, &oldest)) return NULL;
    PyObject *passed_on = PyList_New(0);
    for (Py_ssize_t place = 0; passed_on && place < PyList_GET_SIZE(ready); place++) {
        PyObject *first = PyTuple_GetItem(PyList_GET_ITEM(ready, place), 0);
        int descriptor = first ? PyObject_AsFileDescriptor(first) : -1;
        if (descriptor < 0 || read_once(self, descriptor, wall_offset, oldest, passed_on) < 0) Py_CLEAR(passed_on);
    }
    return passed_on;
}

static void reader_dealloc(Reader *self) {
    for (int descriptor = 0; descriptor < self->room; descriptor++) clear(&self->streams[descriptor]);
    PyMem_Free(self->streams);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"expect", (PyCFunction)reader_expect, METH_VARARGS, NULL},
    {"take", (PyCFunction)reader_take, METH_VARARGS, NULL},
    {"collect", (PyCFunction)reader_collect, METH_VARARGS, NULL},
    {"read", (PyCFunction)reader_read, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyTypeObject reader_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "_reading.Reader",
    .tp_basicsize = sizeof(Reader),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = PyType_GenericNew, /* it takes the sockets and ignores them, since descriptors are enough here */
    .tp_dealloc = (destructor)reader_dealloc,
    .tp_methods = methods,
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_reading", .m_size = -1};

PyMODINIT_FUNC PyInit__reading(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &reader_type) < 0) Py_CLEAR(module);
    return module;
}
