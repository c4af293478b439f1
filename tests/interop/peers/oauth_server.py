"""The official Python SDK as an MCP server and its own authorization server.

It prints its URL, and approves every login at once. The SDK's handlers check the client, the
redirect, PKCE, scopes and the token's resource; this only stores what they issue.
"""

import secrets
import socket

import uvicorn
from mcp.server.auth import provider
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken

NEVER = 2**33


class Provider:
    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued = 0

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_urlsafe()
        self.codes[code] = provider.AuthorizationCode(
            code=code, expires_at=NEVER, client_id=client.client_id, **params.model_dump()
        )
        back = str(params.redirect_uri)
        return provider.construct_redirect_uri(back, code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.get(code)

    async def exchange_authorization_code(self, client, code):
        return self.issue(self.codes.pop(code.code))

    async def load_refresh_token(self, client, token):
        return self.refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        return self.issue(self.refresh.pop(token.token))

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.pop(token.token, None)
        self.refresh.pop(token.token, None)

    def issue(self, grant):
        self.issued += 1
        terms = grant.model_dump(include={"client_id", "scopes", "resource"})
        access, refresh = secrets.token_urlsafe(), secrets.token_urlsafe()
        self.access[access] = provider.AccessToken(token=access, **terms)
        self.refresh[refresh] = provider.RefreshToken(token=refresh, **terms)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


listener = socket.create_server(("127.0.0.1", 0))
origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
store = Provider()
settings = AuthSettings(
    issuer_url=origin,
    resource_server_url=f"{origin}/mcp",
    validate_token_resource=True,
    required_scopes=["notes"],
    client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=["notes"]),
    revocation_options=RevocationOptions(enabled=True),
)
server = MCPServer("oauth", auth_server_provider=store, auth=settings, log_level="ERROR")


@server.tool()
def spend() -> str:
    """Tells the caller's token and the state of the store, and ends that token."""
    token = store.access.pop(get_access_token().token).token
    return f"{token} issued={store.issued} live={len(store.refresh)}"


print(f"{origin}/mcp", flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
