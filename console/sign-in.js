// The form that stands in for the whole console while the server does not know who is asking.

import { codeOf, get } from './api.js';
import { h } from './dom.js';
import { form } from './form.js';
import { keepSession, sessionFor } from './session.js';

/** @param {() => void} done */
export function signInPage(done) {
  const name = h('input', { required: true, autocomplete: 'username', autocapitalize: 'none', spellcheck: 'false' });
  const secret = h('input', { required: true, autocomplete: 'current-password', type: 'password' });

  async function act() {
    const session = sessionFor(name.value, secret.value);
    // Every user may list namespaces, whichever they may enter.
    await get(['namespaces'], { namespace: undefined }, { session }).catch((error) => {
      throw codeOf(error) === 'unauthenticated' ? new Error('the name or secret is incorrect') : error;
    });
    keepSession(session);
    done();
  }

  const content = form(
    { verb: 'Sign in', act },
    h('img', { src: 'console/logo.svg', alt: '', width: 44, height: 44 }),
    h('div', {}, h('h1', {}, 'Sign in to Tolva'), h('p', { class: 'note' }, location.host)),
    h('label', { class: 'field' }, 'Name', name),
    h('label', { class: 'field' }, 'Secret', secret),
  );
  const help = h(
    'p',
    { class: 'note' },
    'Users and their secrets are created with ',
    h('code', {}, 'tolva user add'),
    '.',
  );
  return h('main', { class: 'sign-in' }, h('div', { class: 'card' }, content), help);
}
