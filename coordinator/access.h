// How Credentials apply to gRPC, on both sides.

#ifndef HALAY_COORDINATOR_ACCESS_H_
#define HALAY_COORDINATOR_ACCESS_H_

#include <memory>
#include <string_view>

#include "coordinator/address.h"
#include "coordinator/credentials.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_context.h"

namespace halay::coordinator {

// A connection of its own, which it keeps trying to make.
std::shared_ptr<grpc::Channel> OpenChannel(const Address& address,
                                           const Credentials& credentials);
void Authorize(grpc::ClientContext& call, const Credentials& credentials);

std::shared_ptr<grpc::ServerCredentials> ServerCredentialsFor(
    const Credentials& credentials);
// Whether `header`, the value of "authorization", opens the job. Anything does
// where there is no token.
bool Admits(const Credentials& credentials, std::string_view header);
grpc::Status CheckCaller(const grpc::ServerContextBase& call,
                         const Credentials& credentials);

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_ACCESS_H_
