//! Turns replies and errors into HTTP responses.

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Frame;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, StatusCode};

use crate::model::error::{Error, ErrorKind, Result};
use crate::server::admin::{self, Failure, NoRoute, Reply};

/// For the web console: nothing inline, nothing from another origin, no framing, and no way to turn
/// a string into markup.
const CONSOLE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// A response whose body is either in one buffer or streamed.
pub type Response = hyper::Response<Body>;
pub type Body = Either<Full<Bytes>, StreamBody<LocalBoxStream<'static, Result<Frame<Bytes>>>>>;

pub fn success(reply: Reply) -> Response {
    match reply {
        Reply::Json(bytes) => json(StatusCode::OK, bytes),
        Reply::File { media_type, text } => {
            let mut response = Response::new(Either::Left(Full::from(text)));
            set(&mut response, header::CONTENT_TYPE, media_type);
            set(
                &mut response,
                header::CONTENT_SECURITY_POLICY,
                CONSOLE_POLICY,
            );
            set(&mut response, header::X_CONTENT_TYPE_OPTIONS, "nosniff");
            set(&mut response, header::REFERRER_POLICY, "same-origin");
            // An upgrade must not leave a browser with some old files and some new.
            set(&mut response, header::CACHE_CONTROL, "no-cache");
            response
        }
        // An error among the chunks breaks the connection, because the status is already sent.
        Reply::Stream { media_type, chunks } => {
            let frames = chunks.map_ok(Frame::data).boxed_local();
            let mut response = Response::new(Either::Right(StreamBody::new(frames)));
            set(&mut response, header::CONTENT_TYPE, media_type);
            set(&mut response, header::CACHE_CONTROL, "no-store");
            response
        }
    }
}

pub fn error(error: &Error) -> Response {
    let status = admin::status(error.kind());
    let mut response = json(status, Failure::from(error).to_json());
    if admin::is_retryable(status) {
        set(&mut response, header::RETRY_AFTER, "1");
    }
    response
}

/// The response to a failed origin check or login. It has a challenge if credentials are needed.
pub fn refusal(cause: &Error, request: &HeaderMap) -> Response {
    let mut response = error(cause);
    if cause.kind() == ErrorKind::Unauthenticated {
        // A Basic challenge makes a browser show its own login prompt. Avoid that for a page that
        // has its own login form.
        let has_form = request.contains_key("x-requested-with");
        let challenge = if has_form {
            r#"Bearer realm="tolva""#
        } else {
            r#"Basic realm="tolva", charset="UTF-8""#
        };
        set(&mut response, header::WWW_AUTHENTICATE, challenge);
    }
    response
}

pub fn no_route(no_route: &NoRoute) -> Response {
    match no_route {
        NoRoute::Path(cause) => error(cause),
        NoRoute::Method { allowed } => {
            let body = Failure::from(no_route).to_json();
            let mut response = json(StatusCode::METHOD_NOT_ALLOWED, body);
            let allowed = HeaderValue::from_str(allowed).expect("methods are plain words");
            response.headers_mut().insert(header::ALLOW, allowed);
            response
        }
    }
}

fn json(status: StatusCode, body: Bytes) -> Response {
    let mut response = Response::new(Either::Left(Full::new(body)));
    *response.status_mut() = status;
    set(&mut response, header::CONTENT_TYPE, "application/json");
    response
}

fn set(response: &mut Response, name: HeaderName, value: &'static str) {
    response
        .headers_mut()
        .insert(name, HeaderValue::from_static(value));
}
