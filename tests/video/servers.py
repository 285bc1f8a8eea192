"""Real HTTP and RTSP servers on loopback."""

import base64
import re
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress

import av


@contextmanager
def start_server(respond, tls_context=None):
    """Yields a server that calls `respond(handler, number)` for each connection to its `address`."""

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            server.connections += 1
            with suppress(OSError):
                respond(self, server.connections)

        def read_request(self):
            lines = []
            while (line := self.rfile.readline()).strip():
                lines.append(line.decode("latin-1"))
            return "".join(lines)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        server.daemon_threads, server.connections = True, 0
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def pace_chunks(chunks, fps):
    start = time.monotonic()
    for index, chunk in enumerate(chunks):
        time.sleep(max(start + index / fps - time.monotonic(), 0))
        yield chunk


def split_frame_chunks(path):
    """Returns a file's bytes, split at the start of each frame."""
    with av.open(str(path)) as container:
        starts = [packet.pos for packet in container.demux(video=0) if packet.size]
    data = path.read_bytes()
    return [data[start:end] for start, end in zip([0, *starts[1:]], [*starts[1:], None], strict=True)]


def send_http(handler, chunks, length=None, content_type="application/octet-stream"):
    handler.read_request()
    headers = f"Content-Type: {content_type}\r\n" + (f"Content-Length: {length}\r\n" if length else "")
    handler.wfile.write(f"HTTP/1.0 200 OK\r\n{headers}\r\n".encode())
    for chunk in chunks:
        handler.wfile.write(chunk)


def send_rtsp(handler, chunks, fps, login):
    """Serves raw H.264 frames as RTP over the RTSP connection, to a client that sends `login`."""
    description = "v=0\r\ns=camera\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:track\r\n"
    while request := handler.read_request():
        status, headers, body = "200 OK", "Session: 1\r\n", ""
        if base64.b64encode(login.encode()).decode() not in request:
            status, headers = "401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"\r\n'
        elif request.startswith("DESCRIBE"):
            body = description
        elif request.startswith("SETUP"):
            headers += "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
        sequence = re.search(r"CSeq: (\d+)", request)[1]
        reply = f"RTSP/1.0 {status}\r\nCSeq: {sequence}\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}"
        handler.wfile.write(reply.encode())
        if request.startswith("PLAY") and status == "200 OK":
            return _send_rtp(handler.wfile, chunks, fps)


def _send_rtp(file, chunks, fps):
    sequence = 0
    for index, chunk in enumerate(pace_chunks(chunks, fps)):
        units = [unit.rstrip(b"\0") for unit in chunk.split(b"\0\0\1") if unit.strip(b"\0")]
        for unit in units:
            sequence += 1
            marker = 0x80 if unit is units[-1] else 0
            packet = struct.pack(">BBHII", 0x80, marker | 96, sequence, 5000 + index * 90000 // fps, 1) + unit
            file.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
