/* What sets each fixture apart. */
#include "fixture.h"

#define KNOB(...) (&(const struct fixture_knob){__VA_ARGS__})
#define SHARED_KNOB KNOB("test.shared.deterministic", .maximum = 1, .step = 1)
#define BENCHMARKING_KNOB KNOB("global.benchmarking", .maximum = 1, .step = 1)

const struct fixture good = {"test_GoodPlugin", "1.0.0", {{-2}}};
const struct fixture good_default = {"test_GoodDefaultPlugin",
                                     "1.0.0",
                                     {{(int64_t)0x5FB06B52DB2039ACu, "TEST_GOOD_DEFAULT_ENGINE"}}};
const struct fixture execute_fails = {
    "test_ExecuteFailsPlugin",
    "1.0.0",
    {{(int64_t)0x637C0BB90F065BA2u, "TEST_EXECUTE_FAILS_ENGINE", .failure = ALWAYS_FAILS}}};
const struct fixture no_applicable_engines_a = {
    "test_NoApplicableEnginesAPlugin", "1.0.0", {{-4}}, .declines = true};
const struct fixture no_applicable_engines_b = {
    "test_NoApplicableEnginesBPlugin", "1.0.0", {{-5}}, .declines = true};
const struct fixture incomplete_api = {"test_IncompleteApiPlugin", "1.0.0", {{-6}}};
const struct fixture duplicate_id_a = {"test_DuplicateIdAPlugin", "1.0.0", {{-7}}};
const struct fixture duplicate_id_b = {"test_DuplicateIdBPlugin", "1.0.0", {{-7}}};

const struct fixture knobs = {
    "test_KnobsPlugin",
    "1.0.0",
    {
        {-8, .knobs =
                 {
                     KNOB("test.int_knob", .number = 50, .maximum = 100, .step = 10),
                     KNOB("test.float_knob", .is_real = true, .number = 0.5, .maximum = 1),
                     KNOB("test.string_knob", "fast", {"fast", "accurate", "balanced"}),
                     KNOB("test.deprecated_knob", .maximum = 10, .step = 1, .is_deprecated = true),
                     SHARED_KNOB,
                 }},
        {-9,
         .knobs =
             {
                 KNOB("test.engine_b.block_size", .number = 16, .valid_numbers = {8, 16, 32, 64}),
                 KNOB("test.engine_b.algorithm", "winograd", {"direct", "winograd", "fft"}),
                 SHARED_KNOB,
             }},
    },
    .records = true,
};

const struct fixture knob_constraint_validation = {
    "test_KnobConstraintValidationPlugin",
    "1.0.0",
    {{-10,
      .knobs =
          {
              KNOB("constraint.int_range", .number = -1, .minimum = -7, .maximum = 8, .step = 3),
              KNOB("constraint.int_list", .number = 4, .valid_numbers = {2, 4}),
              KNOB("constraint.float_range", .is_real = true, .minimum = -1.5, .maximum = 2.5),
              KNOB("constraint.string_list", "a", {"a", "b"}),
              KNOB("constraint.string_length", "abc", .max_length = 8),
              KNOB("constraint.none", .number = 7, .is_unconstrained = true),
          }}},
};

const struct fixture incompatible_version = {"test_IncompatibleVersionPlugin", "99.0.0", {{-11}}};
const struct fixture override_implementing = {
    "test_OverrideImplementingPlugin", "1.1.0", {{-12}}, .records = true};
const struct fixture override_omitting = {"test_OverrideOmittingPlugin", "1.0.0", {{-13}}};
const struct fixture version_liar = {"test_VersionLiarPlugin", "1.1.0", {{-14}}};
const struct fixture second_override = {
    "test_SecondOverridePlugin", HIPDNN_ENGINE_API_VERSION, {{-15}}};
const struct fixture malformed_version = {"test_MalformedVersionPlugin", "one.0", {{-16}}};
const struct fixture version_zero = {"test_VersionZeroPlugin", "0.0.0", {{-17}}};

const struct fixture autotune = {
    "test_AutotunePlugin",
    "1.0.0",
    {
        {-18, .knobs = {BENCHMARKING_KNOB}},
        {-19, .knobs = {BENCHMARKING_KNOB}},
        {-20},
        {-21, .failure = ALWAYS_FAILS},
        {-22, .failure = FAILS_IN_PRIMING, .knobs = {BENCHMARKING_KNOB}},
        {-23, .plan_workspace = 1 << 20},
    },
};

const struct fixture pass_by_value = {"test_PassByValuePlugin", "1.2.0", {{-24}}};
const struct fixture pass_by_value_recorder = {
    "test_PassByValueRecorderPlugin", "1.2.0", {{-25}}, .records = true};
const struct fixture lying_engine_name = {
    "test_LyingEngineNamePlugin",
    "1.0.0",
    {{-26, NULL}, {-27, ""}, {-28, "TEST_IGNORED_NAME", .name_fails = true}}};
const struct fixture mismatched_name = {
    "test_MismatchedNamePlugin", "1.0.0", {{-29, "TEST_MISMATCHED_NAME_ENGINE"}}};
const struct fixture hashed_name = {
    "test_HashedNamePlugin", "1.0.0", {{(int64_t)0xD134891277747B22u, "TEST_HASHED_NAME_ENGINE"}}};

/* Its second engine has the id of MIOPEN_ENGINE, whose name the backend knows. */
const struct fixture faulty = {"test_FaultyPlugin",
                               "1.3.0",
                               {{-100}, {(int64_t)0x15B46865C717A122u}},
                               .records = true,
                               .obeys_fault = true};

const struct fixture heuristic = {"test_HeuristicPlugin", "0.0.1", .obeys_fault = true};
