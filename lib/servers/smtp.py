"""An SMTP server on loopback: `smtp.py PORT SECURITY PASSWORD`, in the folder of its files.

It appends each mail that it takes to `mails.jsonl`, as Python's own parser reads it. Each line of `refusals` answers one
mail, and an address that starts with `unknown` is refused.
"""

import asyncio
import email
import email.policy
import json
import ssl
import sys
from pathlib import Path

from aiosmtpd.smtp import SMTP, AuthResult

port, security, password = sys.argv[1:]


class Handler:
    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if address.startswith("unknown"):
            return "550 5.1.1 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, session, envelope):
        refusals = Path("refusals").read_text().splitlines()
        Path("refusals").write_text("\n".join(refusals[1:]))
        if refusals and not refusals[0].startswith("250"):
            return refusals[0]
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail = {
            "user": session.auth_data,
            "to": envelope.rcpt_tos,
            "headers": {name.lower(): str(value) for name, value in message.items()},
            "text": message.get_body().get_content().replace("\r\n", "\n"),
            "files": [[it.get_filename(), list(it.get_payload(decode=True))] for it in message.iter_attachments()],
        }
        with Path("mails.jsonl").open("a") as mails:
            mails.write(json.dumps(mail) + "\n")
        return "250 OK"


def sign_in(_server, _session, _envelope, _mechanism, given):
    return AuthResult(success=given.password.decode() == password, handled=False, auth_data=given.login.decode())


async def serve():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("server.pem", "server.key")
    options = {
        "none": {},
        "starttls": {"tls_context": tls, "require_starttls": True, "authenticator": sign_in, "auth_required": True},
        "tls": {"authenticator": sign_in, "auth_require_tls": False},
    }[security]
    server = await asyncio.get_running_loop().create_server(
        lambda: SMTP(Handler(), hostname="localhost", **options),
        "127.0.0.1",
        int(port),
        ssl=tls if security == "tls" else None,
    )
    await server.serve_forever()


asyncio.run(serve())
