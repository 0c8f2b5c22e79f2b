"""nginx and HAProxy as proxies, and the backends behind all proxies.

Each peer has one worker, keeps its backend connections, logs nothing, and adds the headers that wakegate adds.
"""

import re
from collections.abc import Iterable

from .lab import PEER_NAME, Address, Lab, new_ip
from .process import Process
from .system import OPEN_FILES, Failure, output, tool
from .wakegate import PEER_PORT, PLAIN_PORT, TLS_PORT, Server
from .work import GRPC, GRPC_MESSAGE, LARGE_BYTES, SMALL_BODY, Protocol, Work

BACKEND_PORT = 3000


def nginx_version() -> str:
    built = output(tool("nginx"), "-V")
    version = re.search(r"nginx/([\d.]+)", built)
    if (
        version is None
        or "http_v2_module" not in built
        or "http_ssl_module" not in built
        or "without-http_grpc" in built
    ):
        raise Failure(f"{tool('nginx')} must be built with HTTP/2, TLS and gRPC")
    return version[1]


def _nginx(lab: Lab, cores: Iterable[int], address: Address, connections: int, http: str) -> Process:
    temporary = "".join(
        f"{use}_temp_path {lab.folder}/{use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    config = f"""
        daemon off;
        master_process off;
        user root;
        pid {lab.folder}/nginx-{address[0]}.pid;
        error_log stderr warn;
        events {{ worker_connections {connections}; }}
        http {{
            {temporary}
            access_log off;
            keepalive_requests 1000000000;
            keepalive_timeout 15m;
            client_max_body_size 0;
            proxy_http_version 1.1;
            {http}
        }}
    """
    path = lab.write(f"nginx-{address[0]}.conf", config)
    return lab.start([tool("nginx"), "-e", "stderr", "-p", lab.folder, "-c", path], cores, address)


def backend(lab: Lab) -> Address:
    """An nginx that answers on every pod address."""
    lab.write("large", bytes(LARGE_BYTES))
    address = (new_ip(), BACKEND_PORT)
    http = f"""
        sendfile on;
        open_file_cache max=8;
        upstream itself {{ server unix:{lab.folder}/backend.sock; keepalive 64; keepalive_requests 1000000000; }}
        server {{
            listen {BACKEND_PORT} backlog=4096;
            listen unix:{lab.folder}/backend.sock;
            root {lab.folder};
            location = /small {{ return 200 "{SMALL_BODY.decode()}"; }}
            location = /pod {{ return 200 $server_addr; }}
            location = /headers {{
                return 200 "$http_host $http_x_forwarded_host $http_x_forwarded_proto $http_x_forwarded_for";
            }}
            # `return` would answer before the body has arrived. Proxying reads all of it first.
            location = /upload {{
                client_body_buffer_size {2 * LARGE_BYTES};
                proxy_pass_request_body off;
                proxy_set_header Content-Length "";
                proxy_set_header Connection "";
                proxy_pass http://itself/small;
            }}
        }}
    """
    _nginx(lab, [lab.cores.load], address, OPEN_FILES - 100, http)
    return address


def grpc_backend(lab: Lab) -> Address:
    """An nghttpd that answers a unary call as a gRPC server does: headers, one message, trailers."""
    reply = lab.folder / GRPC.path.lstrip("/")
    reply.parent.mkdir()
    reply.write_bytes(GRPC_MESSAGE)
    # nghttpd takes the content type from the file's extension.
    types = lab.write("mime.types", f"application/grpc {reply.suffix.lstrip('.')}\n")
    address = (new_ip(), BACKEND_PORT)
    options = ["--no-tls", f"--htdocs={lab.folder}", f"--mime-types-file={types}", "--trailer=grpc-status: 0"]
    lab.start([tool("nghttpd"), *options, f"--address={address[0]}", str(BACKEND_PORT)], [lab.cores.load], address)
    return address


def nginx(lab: Lab, work: Work, pod: Address) -> Server:
    address = (new_ip(), TLS_PORT if work.protocol is Protocol.TLS else PLAIN_PORT)
    listen = f"listen {address[0]}:{address[1]} backlog=4096"
    if work.protocol is Protocol.TLS:
        certificate, key = lab.certificate()
        listen += f" ssl; ssl_protocols TLSv1.3; ssl_certificate {certificate}; ssl_certificate_key {key}"
    elif work.protocol is not Protocol.HTTP1:
        has_directive = [int(part) for part in nginx_version().split(".")] >= [1, 25, 1]
        listen += "; http2 on" if has_directive else " http2"
    module, scheme = ("grpc", "grpc") if work.protocol is Protocol.GRPC else ("proxy", "http")
    # Large buffers slow small replies down, so only large bodies get them. Nothing goes to disk.
    buffers = """
        proxy_buffers 8 64k;
        proxy_busy_buffers_size 256k;
        proxy_max_temp_file_size 0;
        proxy_request_buffering off;
        client_body_buffer_size 256k;
    """
    http = f"""
        upstream app {{ server {pod[0]}:{pod[1]}; keepalive 512; keepalive_requests 1000000000; }}
        server {{
            {listen};
            location / {{
                {module}_pass {scheme}://app;
                proxy_set_header Connection "";
                {module}_set_header Host $host;
                {module}_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
                {module}_set_header X-Forwarded-Host $host;
                {module}_set_header X-Forwarded-Proto $scheme;
                {buffers if work.is_bulk else ""}
            }}
        }}
    """
    return Server(_nginx(lab, [lab.cores.subject], address, 4096, http), address[0])


def haproxy(lab: Lab, work: Work, pod: Address) -> Server:
    is_tls = work.protocol is Protocol.TLS
    address = (new_ip(), TLS_PORT if is_tls else PLAIN_PORT)
    bind = f"bind {address[0]}:{address[1]}"
    if is_tls:
        both = lab.write("tls.pem", b"".join(path.read_bytes() for path in lab.certificate()))
        bind += f" ssl crt {both} ssl-min-ver TLSv1.3"
    elif work.protocol is not Protocol.HTTP1:
        bind += " proto h2"
    config = f"""
        global
            nbthread 1
            maxconn 4096
            {"tune.pipesize 262144" if work.is_bulk else ""}
        defaults
            mode http
            timeout connect 5s
            timeout client 15m
            timeout server 5m
            http-reuse always
        listen app
            {bind}
            option forwardfor
            {"option splice-request" if work.upload_bytes else "option splice-response" if work.is_bulk else ""}
            http-request set-header X-Forwarded-Host %[req.hdr(host)]
            http-request set-header X-Forwarded-Proto {"https" if is_tls else "http"}
            server pod {pod[0]}:{pod[1]} {"proto h2" if work.protocol is Protocol.GRPC else ""}
    """
    return _haproxy(lab, address, config)


def haproxy_tcp(lab: Lab, work: Work, pod: Address) -> Server:
    """It splices only bulk, because that would slow small messages down."""
    address = (new_ip(), PLAIN_PORT)
    config = f"""
        global
            nbthread 1
            maxconn 4096
            tune.pipesize 262144
        listen app
            mode tcp
            timeout connect 5s
            timeout client 15m
            timeout server 15m
            bind {address[0]}:{address[1]}
            {"option splice-response" if work.is_bulk else ""}
            server pod {pod[0]}:{pod[1]}
    """
    return _haproxy(lab, address, config)


def haproxy_hop(lab: Lab, mode: str, pod: Address) -> tuple[Server, Server]:
    """The near and the far end. Each connection between them has a TLS handshake of its own."""
    near, far, files = (new_ip(), PLAIN_PORT), (new_ip(), PEER_PORT), lab.peer_certificates()
    both = lab.write("peer.pem", b"".join((files / name).read_bytes() for name in ("tls.crt", "tls.key")))
    tls = f"ssl crt {both} ca-file {files / 'ca.crt'} verify required ssl-min-ver TLSv1.3"
    headers = """
            http-reuse always
            option forwardfor
            http-request set-header X-Forwarded-Host %[req.hdr(host)]
            http-request set-header X-Forwarded-Proto http
    """

    def end(address: Address, bind: str, server: str) -> Server:
        config = f"""
            global
                nbthread 1
                maxconn 4096
            listen hop
                mode {mode}
                timeout connect 5s
                timeout client 15m
                timeout server 15m
                bind {address[0]}:{address[1]} {bind}
                {headers if mode == "http" else ""}
                server next {server}
        """
        return _haproxy(lab, address, config)

    exporter = end(far, tls, f"{pod[0]}:{pod[1]}")
    return end(near, "", f"{far[0]}:{far[1]} {tls} verifyhost {PEER_NAME}"), exporter


def _haproxy(lab: Lab, address: Address, config: str) -> Server:
    path = lab.write(f"haproxy-{address[0]}.cfg", config.rstrip() + "\n")
    return Server(lab.start([tool("haproxy"), "-db", "-f", path], [lab.cores.subject], address), address[0])
