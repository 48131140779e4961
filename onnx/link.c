/* From the decoded message to graphs: names become ids, operators are found, and local functions are inlined. */
#include <inttypes.h>

#include "onnx/loader.h"
#include "onnx/operators/tables.h"

/* ---- Tables by name ---- */

typedef struct named {
    upb_StringView name;
    union {
        int id;
        const onnx_operator *op;
        const onnx_Function *function;
    };
} named;

static uint64_t hash_of(upb_StringView name) {
    return hash_bytes(name.size, name.data, name.size);
}

static bool have_one_name(const void *a, const void *b) {
    return upb_StringView_IsEqual(((const named *)a)->name, ((const named *)b)->name);
}

static const named *find_named(const table *t, upb_StringView name) {
    return table_find(t, hash_of(name), &(named){name}, have_one_name);
}

/* Returns false if the name is taken. */
static bool add_named(loader *l, table *t, named entry) {
    void **place = table_place(t, &l->scratch, hash_of(entry.name), &entry, have_one_name);
    return !*place && (*place = arena_copy(&l->scratch, &entry, sizeof entry));
}

static bool is_default_domain(upb_StringView domain) {
    return !domain.size || spells(domain, "ai.onnx");
}

static upb_StringView joined(loader *l, upb_StringView a, char separator, upb_StringView b) {
    char *both = ARENA_NEW(&l->scratch, char, a.size + 1 + b.size);
    if (a.size) memcpy(both, a.data, a.size);
    both[a.size] = separator;
    if (b.size) memcpy(both + a.size + 1, b.data, b.size);
    return (upb_StringView){both, a.size + 1 + b.size};
}

static upb_StringView full_name(loader *l, upb_StringView domain, upb_StringView name, upb_StringView overload) {
    if (!is_default_domain(domain)) name = joined(l, domain, '.', name);
    return overload.size ? joined(l, name, ':', overload) : name;
}

static void index_operators(loader *l) {
#define X(topic) topic##_operators,
    static const onnx_operator *const tables[] = { OPERATOR_TABLES(X) };
#undef X
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const onnx_operator *op = tables[i]; op->name; op++)
            add_named(l, &l->operators, (named){upb_StringView_FromString(op->name), .op = op});
    size_t count;
    const onnx_Function *const *functions = onnx_Model_functions(l->message, &count);
    for (size_t i = 0; i < count; i++) {
        const onnx_Function *f = functions[i];
        upb_StringView name = full_name(l, onnx_Function_domain(f), onnx_Function_name(f), onnx_Function_overload(f));
        if (!add_named(l, &l->functions, (named){name, .function = f}))
            REFUSE_MODEL(l, "it has two functions named %.*s", SHOWN(name));
    }
}

static int default_opset(loader *l, const onnx_Opset *const *opsets, size_t count, int otherwise) {
    for (size_t i = 0; i < count; i++) {
        if (!is_default_domain(onnx_Opset_domain(opsets[i]))) continue;
        int64_t version = onnx_Opset_version(opsets[i]);
        if (version >= OLDEST_OPSET && version <= NEWEST_OPSET) return (int)version;
        note_lack(l, kept_format(l, "opset %" PRId64 " (it has %d to %d)", version, OLDEST_OPSET, NEWEST_OPSET));
    }
    return otherwise;
}

/* ---- Scopes ---- */

/* The names of a graph, or of one call of a function. */
typedef struct scope {
    const struct scope *outer; /* a function's body has none */
    table names;
    onnx_graph *graph; /* which its nodes join */
    int opset, depth;
    const onnx_node *call; /* of the function that it lies in, if any */
} scope;

/* Every node and every value counts, since inlining multiplies both. */
static void count_part(loader *l, int64_t parts) {
    if (parts > 4 * MAX_ONNX_NODES - l->run.node_count)
        fail(l->run.failure, LZ_ERROR_LIMIT,
             "a model may have at most %d nodes, values, inputs and attributes together", 4 * MAX_ONNX_NODES);
    l->run.node_count += (int)parts;
}

static int new_value(loader *l, definition d) {
    count_part(l, 1);
    LIST_PUSH(&l->scratch, l->definitions, d);
    return l->definitions.count - 1;
}

static int define(loader *l, scope *s, upb_StringView name, int id) {
    if (!add_named(l, &s->names, (named){name, .id = id})) REFUSE_MODEL(l, "it defines %.*s twice", SHOWN(name));
    return id;
}

static int resolve(loader *l, const scope *s, upb_StringView name) {
    if (!name.size) return NO_VALUE;
    for (; s; s = s->outer) {
        const named *found = find_named(&s->names, name);
        if (found) return found->id;
    }
    return REFUSE_MODEL(l, "it uses %.*s, which nothing defines", SHOWN(name));
}

static id_list new_ids(loader *l, size_t count, size_t room) {
    count_part(l, (int64_t)count);
    return (id_list){ARENA_NEW(&l->model->arena, int, count + room), (int)count};
}

static id_list resolve_all(loader *l, const scope *s, const upb_StringView *names, size_t count, size_t room) {
    id_list list = new_ids(l, count, room);
    for (size_t i = 0; i < count; i++) list.ids[i] = resolve(l, s, names[i]);
    return list;
}

static scope inner_scope(loader *l, scope s) {
    if (++s.depth > MAX_ONNX_DEPTH)
        fail(l->run.failure, LZ_ERROR_LIMIT, "its graphs and functions may be at most %d deep", MAX_ONNX_DEPTH);
    s.names = (table){0};
    return s;
}

/* ---- Attributes ---- */

static onnx_graph *link_graph(loader *l, const onnx_Graph *message, scope s, const onnx_Port ***arguments);

/* All the calls of a function share its tensors. The table's name is the message's address. */
static int attribute_tensor(loader *l, const onnx_Attribute *message) {
    definition d = {.stored = onnx_Attribute_tensor(message), .sparse = onnx_Attribute_sparse_tensor(message)};
    if (!d.stored && !d.sparse) return NO_VALUE;
    upb_StringView key = {arena_copy(&l->scratch, &message, sizeof message), sizeof message};
    const named *found = find_named(&l->attribute_tensors, key);
    int id = found ? found->id : new_value(l, d);
    add_named(l, &l->attribute_tensors, (named){key, .id = id});
    return id;
}

static void *kept_array(loader *l, const void *data, size_t count, size_t item_bytes) {
    count_part(l, (int64_t)(count * item_bytes / sizeof(attribute)));
    return count ? arena_copy(&l->model->arena, data, count * item_bytes) : NULL;
}

static const char *counted_string(loader *l, upb_StringView view) {
    count_part(l, (int64_t)(view.size / sizeof(attribute)));
    return kept_string(l, view);
}

static attribute link_attribute(loader *l, const scope *s, const onnx_Attribute *message) {
    attribute a = {counted_string(l, onnx_Attribute_name(message)),
                   counted_string(l, onnx_Attribute_text(message)),
                   onnx_Attribute_integer(message),
                   onnx_Attribute_real(message),
                   .tensor = attribute_tensor(l, message),
                   .kind = onnx_Attribute_kind(message)};
    size_t count;
    const int64_t *integers = onnx_Attribute_integers(message, &count);
    a.integers = (lz_ints){kept_array(l, integers, count, sizeof *integers), (int)count};
    const float *reals = onnx_Attribute_reals(message, &count);
    a.reals = kept_array(l, reals, count, sizeof *reals);
    a.real_count = (int)count;
    const upb_StringView *texts = onnx_Attribute_texts(message, &count);
    count_part(l, (int64_t)count);
    a.texts = ARENA_NEW(&l->model->arena, const char *, count);
    for (; a.text_count < (int)count; a.text_count++) a.texts[a.text_count] = counted_string(l, texts[a.text_count]);
    if (onnx_Attribute_has_graph(message)) {
        scope inner = inner_scope(l, *s);
        inner.outer = s;
        a.graph = link_graph(l, onnx_Attribute_graph(message), inner, NULL);
    }
    return a;
}

/* One that refers to an attribute which the call leaves out is itself left out. */
static void add_attribute(loader *l, const scope *s, onnx_node *n, const onnx_Attribute *message) {
    upb_StringView reference = onnx_Attribute_reference(message);
    if (!reference.size) n->attributes[n->attribute_count++] = link_attribute(l, s, message);
    for (int i = 0; reference.size && s->call && i < s->call->attribute_count; i++) {
        attribute given = s->call->attributes[i];
        count_part(l, 1);
        if (!spells(reference, given.name)) continue;
        if (given.graph) note_lack(l, "a graph as an attribute of a function");
        given.name = counted_string(l, onnx_Attribute_name(message));
        given.graph = NULL;
        n->attributes[n->attribute_count++] = given;
        return;
    }
}

/* A function's defaults come after the node's own, so they count only where it has none. */
static void link_attributes(loader *l, const scope *s, onnx_node *n, const onnx_Node *message, const named *callee) {
    size_t count, default_count = 0;
    const onnx_Attribute *const *own = onnx_Node_attributes(message, &count);
    const onnx_Attribute *const *defaults = callee ? onnx_Function_defaults(callee->function, &default_count) : NULL;
    if (count + default_count > MAX_NODE_ATTRIBUTES)
        fail(l->run.failure, LZ_ERROR_LIMIT, "a node may have at most %d attributes", MAX_NODE_ATTRIBUTES);
    count_part(l, (int64_t)(count + default_count));
    n->attributes = ARENA_NEW(&l->model->arena, attribute, count + default_count);
    for (size_t i = 0; i < count + default_count; i++) add_attribute(l, s, n, i < count ? own[i] : defaults[i - count]);
}

/* ---- Nodes ---- */

static void add_node(loader *l, const scope *s, onnx_node n) {
    count_part(l, 1);
    for (int i = 0; i < n.attribute_count; i++)
        if (n.attributes[i].tensor != NO_VALUE) n.reads.ids[n.reads.count++] = n.attributes[i].tensor;
    onnx_node *kept = arena_copy(&l->model->arena, &n, sizeof n);
    for (int i = 0; i < n.outputs.count; i++)
        if (n.outputs.ids[i] != NO_VALUE) l->definitions.items[n.outputs.ids[i]].producer = kept;
    LIST_PUSH(&l->model->arena, s->graph->nodes, kept);
}

static void split_off_preparation(loader *l, const scope *s, onnx_node *n) {
    onnx_node first = *n;
    first.op = n->op->preparation;
    first.reads = new_ids(l, (size_t)n->input_count, (size_t)n->attribute_count);
    first.outputs = new_ids(l, MAX_PREPARED, 0);
    for (int i = 0; i < n->input_count; i++) {
        bool is_taken = i < 32 && (n->op->prepared_inputs >> i & 1);
        first.reads.ids[i] = is_taken ? n->reads.ids[i] : NO_VALUE;
        if (is_taken) n->reads.ids[i] = NO_VALUE;
    }
    for (int i = 0; i < MAX_PREPARED; i++)
        n->reads.ids[n->reads.count++] = first.outputs.ids[i] = new_value(l, (definition){0});
    add_node(l, s, first);
}

static void link_nodes(loader *l, scope *s, const onnx_Node *const *messages, size_t count);

static void inline_function(loader *l, const scope *caller, const onnx_node *call, const onnx_Function *function) {
    scope s = inner_scope(l, (scope){.graph = caller->graph, .depth = caller->depth, .call = call});
    size_t count;
    const onnx_Opset *const *opsets = onnx_Function_opsets(function, &count);
    count_part(l, (int64_t)count);
    s.opset = default_opset(l, opsets, count, caller->opset);
    const upb_StringView *names = onnx_Function_inputs(function, &count);
    count_part(l, (int64_t)count);
    for (int i = 0; i < (int)count; i++) define(l, &s, names[i], i < call->input_count ? call->reads.ids[i] : NO_VALUE);
    const onnx_Node *const *nodes = onnx_Function_nodes(function, &count);
    link_nodes(l, &s, nodes, count);
    names = onnx_Function_outputs(function, &count);
    if (call->outputs.count > (int)count) REFUSE_MODEL(l, "node %.100s has more outputs than its function", call->name);
    const onnx_operator *identity = find_named(&l->operators, upb_StringView_FromString("Identity"))->op;
    for (int i = 0; i < call->outputs.count; i++)
        add_node(l, &s,
                 (onnx_node){identity, call->name, identity->name, s.opset, resolve_all(l, &s, &names[i], 1, 0), 1,
                             .outputs = {&call->outputs.ids[i], 1}});
}

/* How much of a name goes into a label: whole characters of UTF-8. */
static int labelled_bytes(upb_StringView name) {
    enum { MOST_BYTES = 250 };
    size_t length = name.size < MOST_BYTES ? name.size : MOST_BYTES;
    while (length && length < name.size && (name.data[length] & 0xc0) == 0x80) length--;
    return (int)length;
}

/* A node without a name takes that of its first output, and one in a function starts with that of the call. */
static const char *label_of(loader *l, const scope *s, const onnx_Node *message) {
    size_t count;
    const upb_StringView *outputs = onnx_Node_outputs(message, &count);
    upb_StringView name = onnx_Node_name(message).size || !count ? onnx_Node_name(message) : outputs[0];
    upb_StringView caller = upb_StringView_FromString(s->call ? s->call->name : "");
    return kept_format(l, "%.*s%s%.*s", labelled_bytes(caller), caller.data, s->call ? "/" : "", labelled_bytes(name),
                       name.size ? name.data : "");
}

/* An operator of the table comes before a function of its name, which could only spell it out. */
static void link_node(loader *l, const scope *s, const onnx_Node *message) {
    upb_StringView type = full_name(l, onnx_Node_domain(message), onnx_Node_op(message), onnx_Node_overload(message));
    count_part(l, (int64_t)(type.size / sizeof(attribute)));
    const named *found = find_named(&l->operators, type), *callee = found ? NULL : find_named(&l->functions, type);
    onnx_node n = {found ? found->op : NULL, label_of(l, s, message),
                   found ? found->op->name : kept_format(l, "%.*s", SHOWN(type)), s->opset};
    link_attributes(l, s, &n, message, callee);
    size_t count;
    const upb_StringView *names = onnx_Node_inputs(message, &count);
    n.reads = resolve_all(l, s, names, count, MAX_PREPARED + (size_t)n.attribute_count);
    n.input_count = n.reads.count;
    names = onnx_Node_outputs(message, &count);
    n.outputs = resolve_all(l, s, names, count, 0);
    if (n.op && n.op->preparation) split_off_preparation(l, s, &n);
    if (callee)
        inline_function(l, s, &n, callee->function);
    else
        add_node(l, s, n);
}

/* All the outputs are defined first, so the nodes may come in any order. */
static void link_nodes(loader *l, scope *s, const onnx_Node *const *messages, size_t count) {
    count_part(l, (int64_t)count);
    for (size_t i = 0, output_count; i < count; i++) {
        const upb_StringView *names = onnx_Node_outputs(messages[i], &output_count);
        for (size_t k = 0; k < output_count; k++)
            if (names[k].size) define(l, s, names[k], new_value(l, (definition){0}));
    }
    for (size_t i = 0; i < count; i++) link_node(l, s, messages[i]);
}

/* ---- Graphs ---- */

static void define_initializers(loader *l, scope *s, const onnx_Graph *message) {
    size_t count;
    const onnx_Tensor *const *dense = onnx_Graph_initializers(message, &count);
    for (size_t i = 0; i < count; i++)
        define(l, s, onnx_Tensor_name(dense[i]), new_value(l, (definition){.stored = dense[i]}));
    const onnx_SparseTensor *const *sparse = onnx_Graph_sparse_initializers(message, &count);
    for (size_t i = 0; i < count; i++) {
        const onnx_Tensor *values = onnx_SparseTensor_values(sparse[i]);
        if (values) define(l, s, onnx_Tensor_name(values), new_value(l, (definition){.sparse = sparse[i]}));
    }
}

/* An input that has an initializer is a constant. `arguments`, unless it is NULL, gets the others. */
static onnx_graph *link_graph(loader *l, const onnx_Graph *message, scope s, const onnx_Port ***arguments) {
    int first_id = l->definitions.count;
    onnx_graph *g = s.graph = ARENA_NEW(&l->model->arena, onnx_graph, 1);
    define_initializers(l, &s, message);
    size_t count;
    const onnx_Port *const *ports = onnx_Graph_inputs(message, &count);
    g->inputs = new_ids(l, 0, count);
    if (arguments) *arguments = ARENA_NEW(&l->scratch, const onnx_Port *, count);
    int first_input = l->definitions.count;
    for (size_t i = 0; i < count; i++) {
        const named *found = find_named(&s.names, onnx_Port_name(ports[i]));
        if (found && found->id < first_input) continue;
        if (arguments) (*arguments)[g->inputs.count] = ports[i];
        g->inputs.ids[g->inputs.count++] = define(l, &s, onnx_Port_name(ports[i]), new_value(l, (definition){0}));
    }
    const onnx_Node *const *nodes = onnx_Graph_nodes(message, &count);
    link_nodes(l, &s, nodes, count);
    ports = onnx_Graph_outputs(message, &count);
    g->outputs = new_ids(l, count, 0);
    for (size_t i = 0; i < count; i++)
        if ((g->outputs.ids[i] = resolve(l, &s, onnx_Port_name(ports[i]))) == NO_VALUE)
            REFUSE_MODEL(l, "output %zu of a graph names no value", i);
    order_graph(l, g, first_id);
    count_part(l, g->captures.count);
    return g;
}

void link_model(loader *l) {
    index_operators(l);
    size_t count;
    const onnx_Opset *const *opsets = onnx_Model_opsets(l->message, &count);
    if (!count) REFUSE_MODEL(l, "it names no opset, so it may be cut short");
    const onnx_Port **arguments;
    scope outermost = {.opset = default_opset(l, opsets, count, NEWEST_OPSET)};
    l->model->graph = link_graph(l, onnx_Model_graph(l->message), outermost, &arguments);
    l->run.node_count = 0;
    describe_ports(l, arguments);
}
