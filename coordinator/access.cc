#include "coordinator/access.h"

#include <openssl/crypto.h>

#include <memory>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "coordinator/address.h"
#include "coordinator/credentials.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/support/channel_arguments.h"
#include "runtime/blocked_signals.h"
#include "runtime/launch_contract.h"

namespace halay::coordinator {
namespace {

constexpr const char* kHeader = "authorization";

std::string HeaderValue(const Credentials& credentials) {
  return "Bearer " + credentials.token;
}

}  // namespace

std::shared_ptr<grpc::Channel> OpenChannel(const Address& address,
                                           const Credentials& credentials) {
  const BlockedSignals blocked;
  grpc::ChannelArguments arguments;
  // A proxy is for the internet; the coordinator is next door.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Ranks may start before the coordinator does.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // A shared connection might be the one that has just gone silent.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetMaxReceiveMessageSize(-1);
  std::shared_ptr<grpc::Channel> channel = grpc::CreateCustomChannel(
      absl::StrCat("dns:///", address.ToString()),
      credentials.uses_tls()
          ? grpc::SslCredentials({.pem_root_certs = credentials.authority,
                                  .pem_private_key = credentials.key,
                                  .pem_cert_chain = credentials.certificate})
          : grpc::InsecureChannelCredentials(),
      arguments);
  channel->GetState(/*try_to_connect=*/true);
  return channel;
}

void Authorize(grpc::ClientContext& call, const Credentials& credentials) {
  if (credentials.token.empty()) return;
  call.AddMetadata(kHeader, HeaderValue(credentials));
}

std::shared_ptr<grpc::ServerCredentials> ServerCredentialsFor(
    const Credentials& credentials) {
  if (!credentials.uses_tls()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = credentials.authority;
  options.pem_key_cert_pairs = {
      {.private_key = credentials.key, .cert_chain = credentials.certificate}};
  return grpc::SslServerCredentials(options);
}

bool Admits(const Credentials& credentials, std::string_view header) {
  if (credentials.token.empty()) return true;
  const std::string expected = HeaderValue(credentials);
  // In constant time, so that guesses cannot be told apart by their delay.
  return header.size() == expected.size() &&
         CRYPTO_memcmp(header.data(), expected.data(), header.size()) == 0;
}

grpc::Status CheckCaller(const grpc::ServerContextBase& call,
                         const Credentials& credentials) {
  const auto found = call.client_metadata().find(kHeader);
  const bool given = found != call.client_metadata().end();
  if (Admits(credentials, given ? std::string_view(found->second.data(),
                                                   found->second.size())
                                : "")) {
    return grpc::Status::OK;
  }
  return {grpc::UNAUTHENTICATED,
          absl::StrCat(given ? "the token is not this job's"
                             : "the call carries no token",
                       "; set ", kTokenVariable, " or ", kTokenFileVariable)};
}

}  // namespace halay::coordinator
