#pragma once

// All of <paddock/src.hpp>, and the definitions of the component `cloud`.

#include <paddock/src.hpp>

#include <paddock/detail/stores/cloud/cloud.ipp>
#include <paddock/detail/stores/s3/s3_bucket.ipp>
#include <paddock/detail/stores/s3/s3_store.ipp>
