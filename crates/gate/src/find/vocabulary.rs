//! The words that say what a value is, in the languages that the gate knows.
//!
//! Commas part the labels. A space in one also stands for `_`, `-` or nothing.

use super::labels::Class;
use super::words::Words;

/// Labels that mean one thing wherever they are.
pub const CLEAR: &[(Class, &str)] = &[
    (
        Class::Password,
        "password, passwd, passphrase, pass phrase, passcode, pwd, requirepass, masterauth, identified by, psk, \
         pre shared key, storepass, keypass, securestring, wifi key, wpa key, kodeord, passwort, kennwort, mot de passe, mdp, contraseña, contrasena, senha, palavra passe, wachtwoord, \
         lösenord, passord, adgangskode, salasana, hasło, haslo, heslo, jelszó, parola, şifre, sifre, пароль, κωδικός, \
         密码, 密碼, パスワード, 비밀번호, mật khẩu, kata sandi, كلمة المرور, סיסמה",
    ),
    (
        Class::Secret,
        "secret, secret key, secret key base, secret access key, api key, access key, account key, private key, \
         signing key, encryption key, master key, license key, licence key, subscription key, app key, auth key, \
         service key, shared key, client key, admin key, storage key, access token, auth token, api token, \
         refresh token, session token, bearer, authorization, credential, credentials, client key data, 密钥, \
         api schlüssel, clé api, clave api, chave api, chiave api",
    ),
    (
        Class::Card,
        "card, credit card, debit card, cardnumber, ccnum, visa, mastercard, maestro, amex, kreditkarte, kartennummer, \
         carte bancaire, tarjeta, cartão, carta di credito, карта, карты, 卡号, カード",
    ),
    (
        Class::Id,
        "ssn, social security, social insurance, national id, national identity, national identification, \
         national insurance, national number, national register, nino, ni number, nhs, tax id, taxpayer, tax number, \
         tax file, tax identification, tax code, itin, identity card, identity number, identity document, identity code, \
         identification number, id card, id number, personal id, personal number, personal code, citizen id, \
         citizen number, my id, your id, his id, her id, 's id, id no, photo id, state id, patient id, applicant id, \
         government id, resident id, resident registration, passport, driver license, drivers license, driver's license, \
         driving licence, driver licence, driver's licence, medicare, birth number, fiscal code, emirates id, \
         steuer id, steueridentifikationsnummer, steuernummer, identifikationsnummer, idnr, sozialversicherung, svnr, \
         sv nummer, rentenversicherung, ausweis, reisepass, passnummer, ahv, sécurité sociale, securite sociale, \
         assurance sociale, numéro fiscal, registre national, carte d'identité, passeport, insee, dni, seguridad social, \
         documento de identidad, cédula, cedula, pasaporte, curp, cuit, cuil, cpf, contribuinte, cartão de cidadão, \
         passaporte, codice fiscale, passaporto, carta d'identità, bsn, burgerservicenummer, rijksregisternummer, \
         paspoort, personnummer, fødselsnummer, fodselsnummer, cpr nummer, cpr nr, henkilötunnus, hetu, veronumero, kennitala, \
         isikukood, asmens kodas, personas kods, pesel, dowód osobisty, rodné číslo, rodne cislo, személyi, adóazonosító, \
         cod numeric personal, cnp, egn, егн, jmbg, emšo, emso, oib, amka, αμκα, αφμ, снилс, snils, инн, паспорт, рнокпп, \
         іпн, иин, kimlik, tckn, ppsn, pps number, aadhaar, aadhar, pan card, cnic, nric, mykad, hkid, my number, rrn, tfn, \
         teudat zehut, תעודת זהות, ת.ז, رقم الهوية, الرقم القومي, کد ملی, 身份证, 身分證, 身份證, 护照, マイナンバー, 個人番号, \
         주민등록번호, 주민번호, บัตรประชาชน, เลขประจำตัว, cccd, cmnd, căn cước, \
         identity no, insurance number, health card, voter id, número de identidad, numéro d'identité, identificación",
    ),
    (
        Class::Phone,
        "phone, telephone, cellphone, tel, mobile, fax, telefax, landline, hotline, helpline, whatsapp, msisdn, \
         direct line, direct dial, \
         contact number, contact no, my number is, telefon, teléfono, telefone, téléphone, tél, telefoon, tlf, tfno, \
         mobil, mobiel, móvil, movil, celular, cellulare, telemóvel, rufnummer, handynummer, festnetz, puhelin, tālrunis, sími, \
         телефон, тел, моб, τηλέφωνο, τηλ, 电话, 電話, 手机, 手機, 携帯, 전화, 휴대폰, 연락처, điện thoại, sđt, telepon, \
         โทร, هاتف, جوال, تلفن, טלפון, फ़ोन, फोन, मोबाइल, ☎, ☏, 📞, 📱",
    ),
];

/// Labels that are also ordinary words. They count only right before a value.
pub const VAGUE: &[(Class, &str)] = &[
    (Class::Password, "pass, pw, pin, clave"),
    (Class::Token, "token, key, auth, sig, signature, session, session id, sessid, cookie, salt, pat, jwt, hmac"),
    (
        Class::Login,
        "login, log in, logon, sign in, creds, mysql, mysqldump, mariadb, sshpass, curl, mongosh, \
         mongodump, redis cli, sqlcmd, ldapsearch, ipmitool, unzip, net user, sudo -s",
    ),
    (Class::Card, "cc, karte, carte"),
    (
        Class::Id,
        "sin, tin, nin, nid, nif, nie, nir, nas, nss, nuss, nip, nik, ktp, rut, run, rg, cpr, pan, pps, avs, niss, \
         insz, taj, afm, inn, ird, utr, ssid no, fnr, pnr, cf, rč, tc, vnr, phn, nn, cui, cin, nhi, mbi, idnp, iin, social",
    ),
    (
        Class::Phone,
        "call, called, calling, dial, ring, text, sms, reach, reached at, reached on, reachable, contact, cell, mob, ph, handy, portable, \
         gsm, caller, callback, anrufen, rufen sie, erreichbar, erreichen, appeler, appelez, joindre, joignable, llame, llamar, \
         llamarme, llámame, ligue, ligar, chiamare, chiamami, bel, zadzwoń, звоните, позвоните",
    ),
    (
        Class::Reference,
        "order, invoice, tracking, shipment, parcel, serial, ticket, ref, reference, sku, isbn, issn, ean, upc, gtin, barcode, \
         imei, part, item, product, model, batch, lot, build, job, transaction, txn, request, trace, timestamp, time, \
         created, updated, expires, size, bytes, count, total, amount, population, seed, offset, hash, checksum, version, release, inode, length, doi, \
         booking, confirmation, receipt, po, case, zip, postcode, bestellnummer, bestellung, rechnung, rechnungsnummer, \
         commande, facture, pedido, factura, ordine, fattura, заказ, 订单, \
         tokens, max, limit, nonce, sequence, seq, cursor, block, epoch, mtime, duration, elapsed, balance, subtotal, revenue, \
         run id, pipeline, workflow, commit, revision, issue, incident, application, claim, quote, contract, waybill, awb, \
         consignment, delivery, catalog, catalogue, asset, vehicle, iccid, patent, pmid, accession, orcid, ndc, lccn, oclc, \
         vat, vat id, siren, siret, duns, ust id, ust idnr, auftrag, auftragsnummer, artikelnummer, sendungsnummer, \
         seriennummer, belegnummer, referenz, betrag, référence, colis, suivi, montant, referencia, importe, envío, fatura, \
         encomenda, importo, spedizione, bestelling, factuur, factuurnummer, ordernummer, faktura, zamówienie, sipariş, \
         заказа, артикул, 订单号, 单号, 注文番号, 주문번호",
    ),
];

/// Words that may come between a label and its value without changing what the value is.
pub static FILLERS: Words = Words::of(&[
    "number", "numbers", "num", "no", "nr", "nbr", "n", "id", "code", "is", "was", "are", "me", "us", "him", "her",
    "them", "at", "on", "via", "back", "from", "by", "value", "nummer", "numero", "número", "numéro", "nº", "ist",
    "lautet", "est", "es", "é", "è", "le", "au", "al", "unter", "de", "op", "mich", "uns", "moi", "nous",
]);

/// Words that lead up to a value in a sentence.
pub static LINKS: Words = Words::of(&[
    "is", "was", "to", "be", "now", "as", "use", "using", "try", "ist", "lautet", "est", "es", "é", "è", "er", "är",
    "是", "为", "は",
]);

/// After a label, these make the sentence one about something else.
pub static TOPICS: Words = Words::of(&[
    "reader",
    "terminal",
    "slot",
    "policy",
    "manager",
    "link",
    "page",
    "form",
    "screen",
    "rules",
    "strength",
    "requirements",
    "app",
    "bill",
    "plan",
    "charger",
    "battery",
    "network",
    "fee",
    "fees",
    "renewal",
    "photo",
    "appointment",
    "parser",
    "bucket",
    "budget",
    "usage",
    "cache",
    "endpoint",
    "rotation",
    "scanning",
    "request",
    "requests",
    "requested",
    "flow",
    "validation",
    "hashing",
    "authentication",
    "complexity",
    "history",
    "attempt",
    "attempts",
    "lasted",
    "duration",
    "richtlinie",
    "politique",
    "política",
]);

/// A value that follows one of these is no secret, whatever label came before.
pub static OTHER_NAMES: Words = Words::of(&[
    "commit",
    "fingerprint",
    "thumbprint",
    "digest",
    "checksum",
    "integrity",
    "etag",
    "nonce",
    "uuid",
    "trace",
    "ticket",
    "build",
    "version",
    "order",
    "invoice",
    "serial",
    "ref",
    "reference",
]);

/// How words start that come with a version.
pub static OF_VERSIONS: Words = Words::of(&[
    "versi",
    "versão",
    "верси",
    "wersj",
    "bump",
    "upgrad",
    "downgrad",
    "install",
    "releas",
    "firmware",
    "driver",
    "patch",
    "hotfix",
    "changelog",
    "sdk",
    "plugin",
    "package",
    "librar",
    "dependenc",
    "requires",
    "aktualis",
    "actualiz",
    "atualiz",
]);

/// After a label, these make it the name of something about the secret, as in `token_url`.
pub static ABOUT: Words = Words::of(&[
    "id",
    "ids",
    "name",
    "file",
    "path",
    "dir",
    "url",
    "uri",
    "endpoint",
    "type",
    "length",
    "len",
    "size",
    "count",
    "field",
    "label",
    "env",
    "var",
    "header",
    "prefix",
    "format",
    "policy",
    "arn",
    "ref",
    "version",
    "hint",
    "regex",
    "pattern",
    "at",
    "on",
    "date",
    "time",
    "timestamp",
    "ts",
    "ttl",
    "age",
    "days",
    "seconds",
    "timeout",
    "lifetime",
    "expiry",
    "expires",
    "expiration",
    "changed",
    "created",
    "updated",
    "rotated",
    "used",
    "by",
    "attempts",
    "limit",
    "usage",
    "status",
    "state",
    "strength",
    "algorithm",
    "alg",
    "method",
    "mode",
    "scope",
    "encoder",
    "fingerprint",
    "thumbprint",
    "checksum",
    "uuid",
    "error",
    "message",
    "title",
    "description",
    "placeholder",
    "location",
    "issuer",
    "verified",
    "confirmed",
]);

/// Before `key` or `token`, these make it no secret.
pub static PUBLIC: Words = Words::of(&[
    "public",
    "pub",
    "publishable",
    "cache",
    "primary",
    "foreign",
    "partition",
    "sort",
    "idempotency",
    "object",
    "row",
    "page",
    "next",
    "continuation",
    "host",
    "site",
    "gpg",
    "publickey",
    "dedup",
    "dedupe",
    "deduplication",
    "lookup",
    "index",
    "shard",
    "message",
    "record",
    "item",
    "unique",
    "duplicate",
    "restore",
    "lock",
    "issue",
    "translation",
    "correlation",
    "pagination",
    "cursor",
    "commit",
    "file",
    "blob",
]);
