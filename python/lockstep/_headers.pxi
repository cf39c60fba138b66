# The declarations of <lockstep/kv.h>, <lockstep/model.h> and _bridge.h.

cdef extern from "<span>" nogil:
    cdef cppclass Ids "std::span<const std::uint64_t>":
        Ids()
        Ids(const uint64_t*, size_t)

    cdef cppclass Given "std::span<const float>":
        Given()
        Given(const float*, size_t)

    cdef cppclass Floats "std::span<float>":
        Floats()
        Floats(float*, size_t)


cdef extern from "<lockstep/kv.h>" namespace "lockstep::kv" nogil:
    const double kDefaultDecay "lockstep::kv::Optimizer::kDefaultDecay"

    cdef struct Optimizer:
        string kind
        double rate, momentum, beta1, beta2, epsilon, weight_decay, l1, l2

    cdef struct Options:
        Optimizer optimizer
        uint32_t lanes, staleness
        float init_scale
        uint64_t seed, min_count, expire_after, max_rows

    cdef struct Turn:
        uint64_t step
        uint32_t lane

    cdef cppclass Connection:
        string coordinator, token

    cdef cppclass CTicket "lockstep::kv::Ticket":
        bint ready() except +translate
        void wait() except +translate

    cdef cppclass CTable "lockstep::kv::Table":
        string name()
        Options options()
        size_t width()
        uint64_t step() except +translate
        uint64_t size() except +translate
        vector[uint64_t] ids() except +translate
        CTable at_rate(double) except +translate
        CTable copy(string) except +translate
        void assign(Ids, Given) except +translate
        CTicket start_pull(Ids, Floats, optional[uint64_t]) except +translate
        CTicket start_push(Ids, Given, optional[Turn]) except +translate

    cdef cppclass CTensor "lockstep::kv::Tensor":
        string name()
        Options options()
        size_t size()
        uint64_t step() except +translate
        CTensor at_rate(double) except +translate
        CTicket start_pull(Floats, optional[uint64_t]) except +translate
        CTicket start_push(Given, optional[Turn]) except +translate

    cdef cppclass CLocalCluster "lockstep::kv::LocalCluster":
        CLocalCluster(size_t, size_t) except +translate
        Connection connection() except +translate
        vector[int] server_pids() except +translate

    cdef cppclass CClient "lockstep::kv::Client":
        CClient(Connection) except +translate
        CTable table(string, size_t, Options, Ids, Given) except +translate
        CTensor tensor(string, size_t, Options, Given) except +translate
        CTable open_table(string) except +translate
        CTensor open_tensor(string) except +translate
        vector[string] names() except +translate
        vector[string] servers() except +translate
        void flush() except +translate
        void barrier(size_t, string) except +translate
        void save(string) except +translate
        void load(string) except +translate
        void drop(string) except +translate
        void close() except +translate


cdef extern from "<lockstep/model.h>" nogil:
    cdef struct ArrowArrayStream

    uint64_t id_of_category "lockstep::id_of_category"(string, string) except +translate

    cdef cppclass Rows "lockstep::Model::Rows":
        pass

    cdef cppclass Task "lockstep::Model::Task":
        string name, kind
        vector[string] classes
        size_t outputs

    cdef cppclass Recommendation "lockstep::Model::Recommendation":
        string user, item
        size_t rank
        float score

    cdef cppclass Vectors "lockstep::Model::Vectors":
        size_t width
        vector[float] values
        vector[string] users

    cdef cppclass CModel "lockstep::Model":
        CModel(string, vector[string]) except +translate
        string task() except +translate
        vector[Task] tasks() except +translate
        vector[string] classes() except +translate
        vector[string] columns() except +translate
        vector[Recommendation] recommend(Rows, size_t, optional[vector[string]]) except +translate
        Vectors embed(Rows, string) except +translate


cdef extern from "python/lockstep/_bridge.h" namespace "lockstep::bridge" nogil:
    Connection connection(string, string, string, int64_t) except +translate

    cdef cppclass LentRows:
        Rows rows
        LentRows()
        void use_file(string) except +translate
        void use_stream(ArrowArrayStream*)
        void add_stream(string, ArrowArrayStream*) except +translate
        void add_array[T](string, const T*, size_t) except +translate
        void add_texts(string, vector[string]) except +translate
        void add_binaries(string, vector[string]) except +translate
        vector[double] predicted_by(CModel) except +translate
