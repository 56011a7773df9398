"""Many senders of webhooks on one thread, light enough to share two cores with the daemon."""

import select
import socket

from .site import Site


def post_all(site: Site, job: str, senders: int, count: int) -> None:
    """Posts the records with the IDs below `count`. Each sender waits for its answer before it sends the next."""
    head = f"POST /hooks/{job} HTTP/1.1\r\nHost: tidepoll\r\nAuthorization: Bearer {site.token}\r\n"
    request = f"{head}Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s".encode()
    bodies = (b'{"id": %d, "status": "paid", "amount": 12.5}' % number for number in range(count))
    links = {
        link.fileno(): link for link in (socket.create_connection(("127.0.0.1", site.port)) for _ in range(senders))
    }
    replies = dict.fromkeys(links, b"")

    def send_next(number: int) -> None:
        if body := next(bodies, None):
            links[number].sendall(request % (len(body), body))
        else:
            links.pop(number).close()

    with select.epoll() as waiting:
        for number in list(links):
            waiting.register(number, select.EPOLLIN)
            send_next(number)
        while links:
            for number, _ in waiting.poll():
                piece = links[number].recv(4096)
                replies[number] += piece
                if not piece or piece.endswith(b"}"):
                    assert replies[number].startswith(b"HTTP/1.1 200"), replies[number]
                    replies[number] = b""
                    send_next(number)
